// Lies between hangsight and NCCL, and lets unwinding_host.cpp run inside a call.

#include <nccl.h>

extern "C" void OnNcclCall();

ncclResult_t ncclAllReduce(const void* input, void* output, size_t count, ncclDataType_t dtype,
                           ncclRedOp_t reduction, ncclComm_t comm, cudaStream_t stream) {
  OnNcclCall();
  return pncclAllReduce(input, output, count, dtype, reduction, comm, stream);
}
