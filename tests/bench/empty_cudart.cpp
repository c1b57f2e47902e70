// A CUDA runtime whose calls return at once. A stream's capture becomes a graph of the same handle.

#include <cuda.h>
#include <cuda_runtime_api.h>

#define EMPTY_RUNTIME_CALL(name, ...) \
  cudaError_t name(__VA_ARGS__) {     \
    return cudaSuccess;               \
  }

extern "C" {

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  cuStreamEndCapture(stream, graph);
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                 unsigned long long) {
  *executable = reinterpret_cast<cudaGraphExec_t>(reinterpret_cast<char*>(graph) + 1);
  return cudaSuccess;
}

EMPTY_RUNTIME_CALL(cudaGraphLaunch, cudaGraphExec_t, cudaStream_t)
EMPTY_RUNTIME_CALL(cudaEventRecord, cudaEvent_t, cudaStream_t)
EMPTY_RUNTIME_CALL(cudaEventDestroy, cudaEvent_t)
EMPTY_RUNTIME_CALL(cudaStreamWaitEvent, cudaStream_t, cudaEvent_t, unsigned int)
EMPTY_RUNTIME_CALL(cudaStreamSynchronize, cudaStream_t)
EMPTY_RUNTIME_CALL(cudaMalloc, void**, size_t)

}  // extern "C"
