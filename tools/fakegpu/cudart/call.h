// The runtime is a thin layer over the driver. It adds lazy initialization and the last error.
#pragma once

#include <cuda_runtime_api.h>

#include "common/driver.h"

namespace fakegpu::cudart {

// Converts a result, and remembers a failure for cudaGetLastError.
cudaError_t Finish(CUresult result);

// Makes sure that the thread has an active context, on device 0 if it has chosen none.
CUresult EnsureContext();

template <typename Body>
cudaError_t WithDriver(Body body) {
  const CUresult result = DRIVER(cuInit)(0);
  return Finish(result == CUDA_SUCCESS ? body() : result);
}

template <typename Body>
cudaError_t WithContext(Body body) {
  return WithDriver([&] {
    const CUresult result = EnsureContext();
    return result == CUDA_SUCCESS ? body() : result;
  });
}

// For calls that the driver has under another name.
template <typename Function, typename... Arguments>
cudaError_t Forward(Function function, Arguments... arguments) {
  return WithContext([&] { return function(arguments...); });
}

// For calls whose answer is a constant.
template <typename T>
cudaError_t Answer(T* target, const T& value) {
  if (!target) return Finish(CUDA_ERROR_INVALID_VALUE);
  *target = value;
  return cudaSuccess;
}

inline CUdeviceptr Address(const void* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}

}  // namespace fakegpu::cudart
