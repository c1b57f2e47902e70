#include <map>
#include <mutex>

#include "common/immortal.h"
#include "cudart/call.h"

namespace fakegpu::cudart {
namespace {

struct RetainedContexts {
  std::mutex mutex;
  std::map<CUdevice, CUcontext> by_device;
};

CUdevice CurrentDevice() {
  CUcontext context = nullptr;
  CUdevice device = 0;
  DRIVER(cuCtxGetCurrent)(&context);
  if (context) DRIVER(cuCtxGetDevice)(&device);
  return device;
}

// The runtime holds one reference to each primary context, and revives it after a reset.
CUresult Activate(CUdevice device) {
  RetainedContexts& retained = Immortal<RetainedContexts>();
  std::lock_guard lock(retained.mutex);
  unsigned flags = 0;
  int active = 0;
  const CUresult result = DRIVER(cuDevicePrimaryCtxGetState)(device, &flags, &active);
  if (result != CUDA_SUCCESS) return result;
  CUcontext& context = retained.by_device[device];
  if (context && !active) DRIVER(cuDevicePrimaryCtxRelease)(device);
  if (!context || !active) DRIVER(cuDevicePrimaryCtxRetain)(&context, device);
  return DRIVER(cuCtxSetCurrent)(context);
}

void ReadAttributes(cudaDeviceProp& properties, CUdevice device) {
  const auto read = [device](auto& field, CUdevice_attribute attribute) {
    int value = 0;
    DRIVER(cuDeviceGetAttribute)(&value, attribute, device);
    field = value;
  };
  read(properties.major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  read(properties.minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  read(properties.multiProcessorCount, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  read(properties.warpSize, CU_DEVICE_ATTRIBUTE_WARP_SIZE);
  read(properties.maxBlocksPerMultiProcessor, CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR);
  read(properties.maxThreadsPerBlock, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
  read(properties.maxThreadsPerMultiProcessor, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
  for (int axis = 0; axis < 3; ++axis) {
    read(properties.maxThreadsDim[axis],
         static_cast<CUdevice_attribute>(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X + axis));
    read(properties.maxGridSize[axis],
         static_cast<CUdevice_attribute>(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X + axis));
  }
  read(properties.regsPerBlock, CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK);
  read(properties.regsPerMultiprocessor, CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR);
  read(properties.sharedMemPerBlock, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK);
  read(properties.sharedMemPerBlockOptin, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  read(properties.sharedMemPerMultiprocessor,
       CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
  read(properties.l2CacheSize, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
  read(properties.pciBusID, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID);
  read(properties.unifiedAddressing, CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING);
  read(properties.canMapHostMemory, CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY);
  read(properties.concurrentKernels, CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS);
  read(properties.streamPrioritiesSupported, CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED);
}

}  // namespace

CUresult EnsureContext() {
  return Activate(CurrentDevice());
}

extern "C" {

cudaError_t cudaGetDeviceCount(int* count) {
  if (count) *count = 0;
  return WithDriver([&] { return DRIVER(cuDeviceGetCount)(count); });
}

cudaError_t cudaSetDevice(int device) {
  return WithDriver([&] { return Activate(device); });
}

cudaError_t cudaGetDevice(int* device) {
  return WithDriver([&] { return DRIVER(cuDeviceGet)(device, CurrentDevice()); });
}

cudaError_t cudaDeviceReset() {
  return WithDriver([] { return DRIVER(cuDevicePrimaryCtxReset)(CurrentDevice()); });
}

cudaError_t cudaDeviceSynchronize() {
  return Forward(DRIVER(cuCtxSynchronize));
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  return WithDriver([&] {
    return DRIVER(cuDeviceGetAttribute)(value, static_cast<CUdevice_attribute>(attribute), device);
  });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return WithDriver([&] {
    if (!properties) return CUDA_ERROR_INVALID_VALUE;
    *properties = {};
    ReadAttributes(*properties, device);
    DRIVER(cuDeviceGetName)(properties->name, sizeof properties->name, device);
    DRIVER(cuDeviceGetUuid)(&properties->uuid, device);
    return DRIVER(cuDeviceTotalMem)(&properties->totalGlobalMem, device);
  });
}

cudaError_t cudaDeviceGetPCIBusId(char* id, int length, int device) {
  return WithDriver([&] { return DRIVER(cuDeviceGetPCIBusId)(id, length, device); });
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  return Forward(DRIVER(cuCtxGetStreamPriorityRange), least, greatest);
}

cudaError_t cudaDeviceCanAccessPeer(int* can_access, int /*device*/, int /*peer*/) {
  return Answer(can_access, 0);
}

cudaError_t cudaDriverGetVersion(int* version) {
  return Finish(DRIVER(cuDriverGetVersion)(version));
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  return Answer(version, CUDART_VERSION);
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** function, unsigned version,
                                             unsigned long long flags,
                                             cudaDriverEntryPointQueryResult* status) {
  return Finish(
      DRIVER(cuGetProcAddress)(symbol, function, static_cast<int>(version), flags,
                               reinterpret_cast<CUdriverProcAddressQueryResult*>(status)));
}

}  // extern "C"
}  // namespace fakegpu::cudart
