// One call of an exported CUDA kernel: its arguments, its workspace, and the failures that its tasks report.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "runtime/cuda/launch.h"
#include "runtime/exported.h"
#include "support/support.h"

namespace tilewright::runtime::cuda {

// Kernels count in 32 bits.
inline constexpr int64_t kLargestSize = int64_t{1} << 30;

// Each device has a pool of its own, so that the settings of the program's pool are left alone.
inline cudaMemPool_t pool_of(int device) {
  static std::mutex mutex;
  static std::map<int, cudaMemPool_t> pools;
  const std::lock_guard lock(mutex);
  cudaMemPool_t& pool = pools[device];
  if (pool != nullptr) return pool;
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {cudaMemLocationTypeDevice, device};
  // A stream may be recording a graph, which would otherwise forbid this.
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  cudaThreadExchangeStreamCaptureMode(&mode);
  uint64_t kept_bytes = uint64_t{1} << 30;  // between calls
  const cudaError_t error = cudaMemPoolCreate(&pool, &properties);
  if (error == cudaSuccess) cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept_bytes);
  cudaThreadExchangeStreamCaptureMode(&mode);
  check(error, "making a memory pool");
  return pool;
}

// It is freed in the order of the stream.
class Workspace : public Buffer {
 public:
  Workspace(const Buffer& layout, int device, cudaStream_t stream) : Buffer(layout), stream_(stream) {
    if (bytes > 0) check(cudaMallocFromPoolAsync(&data, bytes, pool_of(device), stream), "allocating");
  }
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace() {
    if (data != nullptr) cudaFreeAsync(data, stream_);
  }

 private:
  cudaStream_t stream_;
};

class CurrentDevice {
 public:
  explicit CurrentDevice(std::optional<int> wanted) {
    check(cudaGetDevice(&before_), "looking for a GPU");
    id = wanted.value_or(before_);
    check(cudaSetDevice(id), "choosing the tensors' GPU");
  }
  CurrentDevice(const CurrentDevice&) = delete;
  CurrentDevice& operator=(const CurrentDevice&) = delete;
  ~CurrentDevice() {
    if (id != before_) cudaSetDevice(before_);
  }

  int id = 0;

 private:
  int before_ = 0;
};

class Call {
 public:
  Call(const Binding& binding, std::optional<int> device, void* stream)
      : binding_(binding), device_(device), stream_(static_cast<cudaStream_t>(stream)) {}

  [[nodiscard]] int64_t slot(size_t number) const { return binding_.slots()[number]; }
  [[nodiscard]] double real(size_t position) const {
    return *static_cast<double*>(binding_.data()[position]);
  }

  [[nodiscard]] Buffer given(size_t position, int item_bytes, std::initializer_list<int64_t> shape) const {
    Buffer buffer = layout(item_bytes, shape);
    buffer.data = binding_.data()[position];
    return buffer;
  }

  [[nodiscard]] Workspace allocate(int item_bytes, std::initializer_list<int64_t> shape) const {
    return {layout(item_bytes, shape), device_.id, stream_};
  }

  void clear(const Buffer& buffer) const {
    if (buffer.bytes > 0) check(cudaMemsetAsync(buffer.data, 0, buffer.bytes, stream_), "clearing workspace");
  }

  void launch(void (*stage)(const Launch&), int64_t tasks, std::initializer_list<Argument> arguments) {
    if (tasks > kLargestSize)
      throw ValueError(
          text("these sizes make ", tasks, " tasks in one launch, but there may be at most 2**30"));
    if (tasks > 0) stage({stream_, tasks, arguments, [this] { return zeroed(zeros_).data; }});
  }

  // How many tasks failed; then the first one's launch, its failure and its values.
  const Buffer& status() { return zeroed(status_); }
  int64_t next_launch() { return ++launches_; }

  // These three wait for the stream.

  void raise_reported() const {
    if (!status_) return;
    const std::vector<int64_t> status = list<int64_t>(*status_);
    if (status[1] != 0) throw Failure{status[2], {status.begin() + 3, status.end()}};
  }

  template <class T>
  [[nodiscard]] int64_t item(const Buffer& buffer, std::initializer_list<int64_t> at) const {
    int64_t position = 0;
    for (size_t axis = 0; axis < at.size(); ++axis)
      position = position * buffer.shape[axis] + at.begin()[axis];
    return list<T>({.data = static_cast<T*>(buffer.data) + position, .bytes = sizeof(T)})[0];
  }

  template <class T>
  [[nodiscard]] std::vector<int64_t> list(const Buffer& buffer) const {
    cudaStreamCaptureStatus capture{};
    check(cudaStreamIsCapturing(stream_, &capture), "reading from the GPU");
    if (capture != cudaStreamCaptureStatusNone)
      throw ValueError(
          "this kernel waits for the GPU, to check or read values, so a graph cannot capture it");
    std::vector<T> items(buffer.bytes / sizeof(T));
    check(cudaMemcpyAsync(items.data(), buffer.data, buffer.bytes, cudaMemcpyDeviceToHost, stream_),
          "reading from the GPU");
    check(cudaStreamSynchronize(stream_), "running the kernel");
    return {items.begin(), items.end()};
  }

 private:
  static Buffer layout(int item_bytes, std::initializer_list<int64_t> shape) {
    Buffer buffer{.bytes = item_bytes};
    std::ranges::copy(shape, buffer.shape.begin());
    for (const int64_t size : shape) {
      if (size > kLargestSize)
        throw ValueError(
            text("a tensor has shape (", join(shape), "), but no axis may be longer than 2**30"));
      if (__builtin_mul_overflow(buffer.bytes, size, &buffer.bytes)) throw OutOfDeviceMemory();
    }
    return buffer;
  }

  const Buffer& zeroed(std::optional<Workspace>& words) {
    constexpr int64_t kWords = 32;
    if (!words) clear(words.emplace(layout(sizeof(int64_t), {kWords}), device_.id, stream_));
    return *words;
  }

  const Binding& binding_;
  CurrentDevice device_;
  cudaStream_t stream_;
  std::optional<Workspace> status_, zeros_;
  int64_t launches_ = 0;
};

// What Exported::call takes to run the function `run` on this stream.
inline Exported::Run on_stream(void (*run)(Call&), void* stream) {
  return [=](const Binding& binding, std::optional<int> device) -> std::optional<Failure> {
    try {
      Call call(binding, device, stream);
      run(call);
      return std::nullopt;
    } catch (const Failure& failure) {
      return failure;
    }
  };
}

}  // namespace tilewright::runtime::cuda
