#pragma once

#include <functional>
#include <memory>

#include "cuda/context.h"

namespace fakegpu::cuda {

constexpr int kGreatestPriority = -5;

struct Capture;

struct Stream {
  Owner owner;
  unsigned flags = 0;
  int priority = 0;
  bool destroyed = false;
  std::shared_ptr<Queue> queue = std::make_shared<Queue>();
  std::shared_ptr<Capture> capture;  // Null unless the stream is capturing.

  bool blocking() const { return (flags & CU_STREAM_NON_BLOCKING) == 0; }
  bool legacy() const { return owner.context().legacy_stream.get() == this; }
};

// Puts work in a queue: once when it is submitted to a live stream, or at every launch of the
// graph that captured it. It runs under the driver lock.
using Operation = std::function<void(Queue&)>;

std::shared_ptr<Stream> NewStream(Context& context, unsigned flags, int priority);

// Resolves the special handles through the calling thread's current context.
Stream& FindStream(CUstream handle);

void Submit(Stream& stream, const Operation& operation);
void SubmitTask(Stream& stream, const Task& task);

// Releases the driver lock while it waits.
void Synchronize(Stream& stream);

}  // namespace fakegpu::cuda
