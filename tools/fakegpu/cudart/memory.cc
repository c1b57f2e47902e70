#include "cudart/call.h"

namespace fakegpu::cudart {

extern "C" {

cudaError_t cudaMalloc(void** pointer, size_t size) {
  if (size == 0) return Answer<void*>(pointer, nullptr);
  return Forward(DRIVER(cuMemAlloc), reinterpret_cast<CUdeviceptr*>(pointer), size);
}

cudaError_t cudaFree(void* pointer) {
  return Forward(DRIVER(cuMemFree), Address(pointer));
}

cudaError_t cudaHostAlloc(void** pointer, size_t size, unsigned flags) {
  return Forward(DRIVER(cuMemHostAlloc), pointer, size, flags);
}

cudaError_t cudaMallocHost(void** pointer, size_t size) {
  return Forward(DRIVER(cuMemAllocHost), pointer, size);
}

cudaError_t cudaFreeHost(void* pointer) {
  return Forward(DRIVER(cuMemFreeHost), pointer);
}

cudaError_t cudaHostRegister(void* pointer, size_t size, unsigned flags) {
  return Forward(DRIVER(cuMemHostRegister), pointer, size, flags);
}

cudaError_t cudaHostUnregister(void* pointer) {
  return Forward(DRIVER(cuMemHostUnregister), pointer);
}

cudaError_t cudaHostGetDevicePointer(void** device_pointer, void* pointer, unsigned flags) {
  return Forward(DRIVER(cuMemHostGetDevicePointer), reinterpret_cast<CUdeviceptr*>(device_pointer),
                 pointer, flags);
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return Forward(DRIVER(cuMemGetInfo), free, total);
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  return WithDriver([&] {
    if (!attributes) return CUDA_ERROR_INVALID_VALUE;
    const auto read = [&](auto& field, CUpointer_attribute attribute) {
      DRIVER(cuPointerGetAttribute)(&field, attribute, Address(pointer));
    };
    // Reads that fail leave the description of ordinary host memory in place.
    *attributes = {.type = cudaMemoryTypeUnregistered, .device = cudaInvalidDeviceId};
    read(attributes->type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
    read(attributes->device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
    read(attributes->devicePointer, CU_POINTER_ATTRIBUTE_DEVICE_POINTER);
    read(attributes->hostPointer, CU_POINTER_ATTRIBUTE_HOST_POINTER);
    return CUDA_SUCCESS;
  });
}

// The addresses tell the direction of a copy, so its kind is not consulted.
cudaError_t cudaMemcpy(void* to, const void* from, size_t size, cudaMemcpyKind /*kind*/) {
  return Forward(DRIVER(cuMemcpy), Address(to), Address(from), size);
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  return Forward(DRIVER(cuMemcpyAsync), Address(to), Address(from), size, stream);
}

cudaError_t cudaMemcpyPeerAsync(void* to, int /*to_device*/, const void* from, int /*from_device*/,
                                size_t size, cudaStream_t stream) {
  return Forward(DRIVER(cuMemcpyAsync), Address(to), Address(from), size, stream);
}

cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                              size_t width, size_t height, cudaMemcpyKind /*kind*/,
                              cudaStream_t stream) {
  return WithContext([&] {
    if (width > to_pitch || width > from_pitch) return CUDA_ERROR_INVALID_VALUE;
    CUresult result = CUDA_SUCCESS;
    for (size_t row = 0; row < height && result == CUDA_SUCCESS; ++row) {
      result = DRIVER(cuMemcpyAsync)(Address(to) + row * to_pitch, Address(from) + row * from_pitch,
                                     width, stream);
    }
    return result;
  });
}

cudaError_t cudaMemsetAsync(void* pointer, int value, size_t size, cudaStream_t stream) {
  return Forward(DRIVER(cuMemsetD8Async), Address(pointer), value, size, stream);
}

cudaError_t cudaMemset(void* pointer, int value, size_t size) {
  return Forward(DRIVER(cuMemsetD8Async), Address(pointer), value, size, CU_STREAM_LEGACY);
}

}  // extern "C"
}  // namespace fakegpu::cudart
