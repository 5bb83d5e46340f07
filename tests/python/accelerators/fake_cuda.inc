// As much of CUDA's runtime as an export's host code calls, on the processor's memory. A launch only counts
// itself, and reports `failure` if that is set.
#include <cstdlib>
#include <cstring>

#include "runtime/cuda/launch.h"

extern "C" {

int64_t launches = 0;
int64_t allocations = 0;                // that have not been freed
int64_t room = int64_t{1} << 30;        // the largest that succeeds
int64_t failure[3] = {-1, 0, 0};        // its number and values

cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t) { return "an error"; }
cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
cudaError_t cudaSetDevice(int) { return cudaSuccess; }
cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode*) { return cudaSuccess; }
cudaError_t cudaMemPoolCreate(cudaMemPool_t*, const cudaMemPoolProps*) { return cudaSuccess; }
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t, cudaMemPoolAttr, void*) { return cudaSuccess; }
cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }

cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) {
  return *status = cudaStreamCaptureStatusNone, cudaSuccess;
}

cudaError_t cudaMallocFromPoolAsync(void** data, size_t bytes, cudaMemPool_t, cudaStream_t) {
  if (static_cast<int64_t>(bytes) > room) return cudaErrorMemoryAllocation;
  return ++allocations, *data = std::malloc(bytes), cudaSuccess;
}

cudaError_t cudaFreeAsync(void* data, cudaStream_t) { return --allocations, std::free(data), cudaSuccess; }

cudaError_t cudaMemsetAsync(void* data, int value, size_t bytes, cudaStream_t) {
  return std::memset(data, value, bytes), cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t) {
  return std::memcpy(to, from, bytes), cudaSuccess;
}
}

void fake_stage(const tilewright::runtime::cuda::Launch& launch) {
  ++launches;
  const size_t count = launch.arguments.size();
  const bool takes_status = count > 1 && launch[count - 1].integer > 0 && launch[count - 2].buffer != nullptr &&
                            launch[count - 2].buffer->bytes == 256;
  if (failure[0] < 0 || !takes_status) return;
  auto* status = launch[count - 2].as<int64_t*>();
  status[1] = launch[count - 1].integer;
  std::memcpy(status + 2, failure, sizeof failure);
}
