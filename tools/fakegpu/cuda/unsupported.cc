// Calls that PyTorch must be able to link against or look up, and that fakegpu does not model.
#include "common/alias.h"

#define UNSUPPORTED(name) EXPORT_AS(name, Unsupported)

// This file cannot include cuda.h, which contradicts its aliases.
extern "C" int Unsupported() {
  return 801;  // CUDA_ERROR_NOT_SUPPORTED
}

UNSUPPORTED(cuFuncGetAttribute)
UNSUPPORTED(cuFuncSetAttribute)
UNSUPPORTED(cuFuncSetCacheConfig)
UNSUPPORTED(cuLaunchCooperativeKernel)
UNSUPPORTED(cuLinkAddData_v2)
UNSUPPORTED(cuLinkComplete)
UNSUPPORTED(cuLinkCreate_v2)
UNSUPPORTED(cuModuleGetFunction)
UNSUPPORTED(cuModuleLoad)
UNSUPPORTED(cuModuleLoadData)
UNSUPPORTED(cuModuleLoadDataEx)
UNSUPPORTED(cuModuleUnload)
UNSUPPORTED(cuOccupancyMaxActiveBlocksPerMultiprocessor)
UNSUPPORTED(cuTensorMapEncodeTiled)
