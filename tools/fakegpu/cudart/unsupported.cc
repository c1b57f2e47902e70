// Calls that PyTorch must be able to link against, and that fakegpu does not model.
#include "common/alias.h"

// From errors.cc. This file cannot include the CUDA headers, which contradict its aliases.
extern "C" int RefuseCall();

#define UNSUPPORTED(name) EXPORT_AS(name, Unsupported)

extern "C" int Unsupported() {
  return RefuseCall();
}

UNSUPPORTED(cudaDeviceEnablePeerAccess)
UNSUPPORTED(cudaDeviceGetDefaultMemPool)
UNSUPPORTED(cudaFreeAsync)
UNSUPPORTED(cudaGetSymbolAddress)
UNSUPPORTED(cudaGraphDebugDotPrint)
UNSUPPORTED(cudaGraphNodeGetDependencies)
UNSUPPORTED(cudaIpcCloseMemHandle)
UNSUPPORTED(cudaIpcGetEventHandle)
UNSUPPORTED(cudaIpcGetMemHandle)
UNSUPPORTED(cudaIpcOpenEventHandle)
UNSUPPORTED(cudaIpcOpenMemHandle)
UNSUPPORTED(cudaMallocAsync)
UNSUPPORTED(cudaMemPoolGetAttribute)
UNSUPPORTED(cudaMemPoolSetAccess)
UNSUPPORTED(cudaMemPoolSetAttribute)
UNSUPPORTED(cudaMemPoolTrimTo)
UNSUPPORTED(cudaMemcpyToSymbol)
UNSUPPORTED(cudaProfilerStart)
UNSUPPORTED(cudaProfilerStop)
