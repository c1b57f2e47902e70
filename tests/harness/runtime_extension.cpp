// As extension.cpp, for the CUDA runtime's waits and the calls that order them.

#define FUNCTIONS(X)        \
  X(cudaDeviceSynchronize); \
  X(cudaEventDestroy);      \
  X(cudaEventRecord);       \
  X(cudaEventSynchronize);  \
  X(cudaMemcpy);            \
  X(cudaMemcpyAsync);       \
  X(cudaStreamDestroy);     \
  X(cudaStreamSynchronize); \
  X(cudaStreamWaitEvent)

#include "address_of.h"
