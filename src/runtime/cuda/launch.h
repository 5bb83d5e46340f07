// One launch of an exported CUDA kernel. Only exports compile this directory.
#pragma once

#include <cuda.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <new>
#include <string>
#include <tuple>
#include <type_traits>

#include "runtime/export_errors.h"

namespace tilewright::runtime::cuda {

struct OutOfDeviceMemory : std::bad_alloc {
  [[nodiscard]] const char* what() const noexcept override { return "the GPU has no room for the workspace"; }
};

inline void check(cudaError_t error, const char* doing) {
  if (error == cudaSuccess) return;
  cudaGetLastError();  // so that a later call does not find it again
  if (error == cudaErrorMemoryAllocation) throw OutOfDeviceMemory();
  if (error == cudaErrorNoKernelImageForDevice)
    throw DeviceError("this kernel needs a GPU of compute capability 9.0, such as an H100");
  throw DeviceError(std::string("CUDA failed while ") + doing + ": " + cudaGetErrorString(error));
}

// A row-major array in the device's memory.
struct Buffer {
  void* data = nullptr;
  int64_t bytes = 0;
  std::array<int64_t, 8> shape{};
};

// It converts to whatever the kernel's parameter is.
struct Argument {
  Argument(const Buffer& buffer) : buffer(&buffer) {}
  Argument(int64_t integer) : integer(integer) {}
  Argument(double real) : real(real) {}

  template <class T>
  [[nodiscard]] T as() const {
    if constexpr (std::is_pointer_v<T>) {
      return static_cast<T>(buffer->data);
    } else {
      return std::is_integral_v<T> ? static_cast<T>(integer) : static_cast<T>(real);
    }
  }

  const Buffer* buffer = nullptr;
  int64_t integer = 0;
  double real = 0;
};

// How the copy engine (TMA) reads boxes of a tensor, in the terms of cuTensorMapEncodeTiled.
struct Boxes {
  int dtype;
  std::initializer_list<int64_t> sizes, strides, box, steps;  // the innermost axis first
  int interleave, swizzle, promotion, fill;
};

struct Launch {
  cudaStream_t stream;
  int64_t tasks;
  std::initializer_list<Argument> arguments;
  std::function<void*()> zeros;  // a little memory that holds them

  const Argument& operator[](size_t position) const { return arguments.begin()[position]; }
  [[nodiscard]] int64_t size(size_t position, size_t axis) const {
    return (*this)[position].buffer->shape[axis];
  }

  [[nodiscard]] CUtensorMap tensor_map(size_t position, const Boxes& boxes) const {
    static const auto encode = [] {
      void* function = nullptr;
      check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault),
            "loading the driver");
      return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
    }();
    constexpr size_t kRank = 5;
    std::array<cuuint64_t, kRank> sizes{}, strides{};
    std::array<cuuint32_t, kRank> box{}, steps{};
    std::copy(boxes.sizes.begin(), boxes.sizes.end(), sizes.begin());
    std::copy(boxes.strides.begin(), boxes.strides.end(), strides.begin());
    std::copy(boxes.box.begin(), boxes.box.end(), box.begin());
    std::copy(boxes.steps.begin(), boxes.steps.end(), steps.begin());
    // The engine takes no empty tensor. It gives zeros past the end of one, so a single zero does as well.
    const Buffer& buffer = *(*this)[position].buffer;
    if (buffer.bytes == 0) sizes.fill(1), strides.fill(16);
    CUtensorMap map;
    const CUresult result =
        encode(&map, CUtensorMapDataType(boxes.dtype), static_cast<cuuint32_t>(boxes.sizes.size()),
               buffer.bytes == 0 ? zeros() : buffer.data, sizes.data(), strides.data() + 1, box.data(),
               steps.data(), CUtensorMapInterleave(boxes.interleave), CUtensorMapSwizzle(boxes.swizzle),
               CUtensorMapL2promotion(boxes.promotion), CUtensorMapFloatOOBfill(boxes.fill));
    if (result != CUDA_SUCCESS)
      throw DeviceError("CUDA refused a tensor map: error " + std::to_string(result));
    return map;
  }

  template <class... Parameters, class... Given>
  void run(void (*kernel)(Parameters...), unsigned threads, int shared_bytes, const Given&... given) const {
    const auto* entry = reinterpret_cast<const void*>(kernel);
    if (shared_bytes > 32 << 10) {
      check(cudaFuncSetAttribute(entry, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes),
            "reserving shared memory");
    }
    const auto start = [&](Parameters... values) {
      std::array<void*, sizeof...(values) + 1> addresses{&values...};
      check(cudaLaunchKernel(entry, static_cast<unsigned>(tasks), threads, addresses.data(), shared_bytes,
                             stream),
            "launching");
    };
    start(converted<Parameters>(given)...);
  }

 private:
  template <class T, class Given>
  static T converted(const Given& given) {
    if constexpr (std::is_same_v<Given, Argument>) {
      return given.template as<T>();
    } else {
      return static_cast<T>(given);
    }
  }
};

}  // namespace tilewright::runtime::cuda
