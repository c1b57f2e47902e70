// Stream capture, and the rules that restrict other calls while it lasts.
#pragma once

#include <map>
#include <set>
#include <thread>

#include "cuda/graph.h"

namespace fakegpu::cuda {

struct Capture {
  // Captured operations, by index. A stream's frontier is what its next operation depends on.
  using Frontier = std::set<size_t>;

  uint64_t id = 0;
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  std::thread::id thread;
  Stream* origin = nullptr;
  CUgraph graph = nullptr;
  bool invalidated = false;
  bool ended = false;
  std::map<Stream*, Frontier> members;
  Frontier leaves;  // Operations without a successor in any stream.

  void Append(Stream& stream, const Operation& operation);
  void CheckValid() const;
  // Spoils the capture and fails the current call.
  [[noreturn]] void Invalidate(CUresult error);
};

// Applies the calling thread's capture mode to a call that CUDA regards as potentially unsafe.
void CheckUnsafeCall();

// For calls that make no sense on a capturing stream.
void CheckNotCapturing(const Stream& stream);

// Ends the capture that `stream` belongs to, if any, and discards its graph.
void AbandonCapture(Stream& stream);

}  // namespace fakegpu::cuda
