#include "common/error_names.h"

namespace fakegpu {
namespace {

#define ROW(driver, runtime, text) \
  { driver, #driver, #runtime, text }
constexpr ErrorName kErrorNames[] = {
    ROW(CUDA_SUCCESS, cudaSuccess, "no error"),
    ROW(CUDA_ERROR_INVALID_VALUE, cudaErrorInvalidValue, "invalid argument"),
    ROW(CUDA_ERROR_OUT_OF_MEMORY, cudaErrorMemoryAllocation, "out of memory"),
    ROW(CUDA_ERROR_NOT_INITIALIZED, cudaErrorInitializationError, "initialization error"),
    ROW(CUDA_ERROR_NO_DEVICE, cudaErrorNoDevice, "no CUDA-capable device is detected"),
    ROW(CUDA_ERROR_INVALID_DEVICE, cudaErrorInvalidDevice, "invalid device ordinal"),
    ROW(CUDA_ERROR_INVALID_CONTEXT, cudaErrorDeviceUninitialized, "invalid device context"),
    ROW(CUDA_ERROR_INVALID_HANDLE, cudaErrorInvalidResourceHandle, "invalid resource handle"),
    ROW(CUDA_ERROR_ILLEGAL_STATE, cudaErrorIllegalState, "not allowed in the present state"),
    ROW(CUDA_ERROR_NOT_FOUND, cudaErrorSymbolNotFound, "named symbol not found"),
    ROW(CUDA_ERROR_NOT_READY, cudaErrorNotReady, "device not ready"),
    ROW(CUDA_ERROR_CONTEXT_IS_DESTROYED, cudaErrorContextIsDestroyed, "context is destroyed"),
    ROW(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, cudaErrorHostMemoryAlreadyRegistered,
        "the memory is already registered"),
    ROW(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, cudaErrorHostMemoryNotRegistered,
        "the memory is not registered"),
    ROW(CUDA_ERROR_NOT_PERMITTED, cudaErrorNotPermitted, "operation not permitted"),
    ROW(CUDA_ERROR_NOT_SUPPORTED, cudaErrorNotSupported, "operation not supported"),
    ROW(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, cudaErrorStreamCaptureUnsupported,
        "operation not permitted when stream is capturing"),
    ROW(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, cudaErrorStreamCaptureInvalidated,
        "an earlier error invalidated the capture"),
    ROW(CUDA_ERROR_STREAM_CAPTURE_MERGE, cudaErrorStreamCaptureMerge,
        "the operation would merge two captures"),
    ROW(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, cudaErrorStreamCaptureUnmatched,
        "the capture began in another stream"),
    ROW(CUDA_ERROR_STREAM_CAPTURE_UNJOINED, cudaErrorStreamCaptureUnjoined,
        "the capture has unjoined work"),
    ROW(CUDA_ERROR_STREAM_CAPTURE_ISOLATION, cudaErrorStreamCaptureIsolation,
        "captured work would depend on uncaptured work"),
    ROW(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, cudaErrorStreamCaptureImplicit,
        "the legacy stream would depend on a capturing stream"),
    ROW(CUDA_ERROR_CAPTURED_EVENT, cudaErrorCapturedEvent,
        "the event was last recorded in a capturing stream"),
    ROW(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, cudaErrorStreamCaptureWrongThread,
        "the capture began in another thread"),
};
#undef ROW

}  // namespace

const ErrorName* FindErrorName(int code) {
  for (const ErrorName& name : kErrorNames) {
    if (name.code == code) return &name;
  }
  return nullptr;
}

}  // namespace fakegpu
