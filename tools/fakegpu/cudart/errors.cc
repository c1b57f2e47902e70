#include <utility>

#include "common/error_names.h"
#include "cudart/call.h"

namespace fakegpu::cudart {
namespace {

thread_local cudaError_t last_error = cudaSuccess;

const char* Describe(cudaError_t error, const char* ErrorName::*field) {
  const ErrorName* name = FindErrorName(error);
  return name ? name->*field : "unrecognized error code";
}

}  // namespace

cudaError_t Finish(CUresult result) {
  const auto error = static_cast<cudaError_t>(result);
  if (error != cudaSuccess && error != cudaErrorNotReady) last_error = error;
  return error;
}

extern "C" {

int RefuseCall() {
  return Finish(CUDA_ERROR_NOT_SUPPORTED);
}

cudaError_t cudaGetLastError() {
  return std::exchange(last_error, cudaSuccess);
}

cudaError_t cudaPeekAtLastError() {
  return last_error;
}

const char* cudaGetErrorName(cudaError_t error) {
  return Describe(error, &ErrorName::runtime_name);
}

const char* cudaGetErrorString(cudaError_t error) {
  return Describe(error, &ErrorName::text);
}

}  // extern "C"
}  // namespace fakegpu::cudart
