#pragma once

#include "common/driver.h"
#include "nccl/call.h"

namespace fakegpu::nccl {

// Makes a context current, and exempts the thread from other threads' captures, for a while.
class ContextScope {
 public:
  explicit ContextScope(CUcontext context) {
    CheckCuda(DRIVER(cuCtxPushCurrent)(context));
    DRIVER(cuThreadExchangeStreamCaptureMode)(&mode_);
  }
  ContextScope(const ContextScope&) = delete;
  ~ContextScope() {
    DRIVER(cuThreadExchangeStreamCaptureMode)(&mode_);
    DRIVER(cuCtxPopCurrent)(nullptr);
  }

 private:
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

}  // namespace fakegpu::nccl
