#pragma once

#include <atomic>
#include <mutex>

#include "shim/registry.h"
#include "shim/steady_condition.h"

namespace hangsight::shim {

// The one thread of ours that calls the driver, which can block behind other threads' locks.
class MarkPoller {
 public:
  explicit MarkPoller(Registry& registry) : registry_(registry) {}

  // Returns true the first time.
  bool Start();

  // Ends a doze.
  void Wake();

  // Asks for a last look, so that finished work is known to be finished, and waits briefly for it.
  void Stop();

 private:
  void Run();

  Registry& registry_;
  std::atomic<bool> started_ = false;
  std::atomic<bool> stopped_ = false;
  std::mutex mutex_;
  SteadyCondition wake_;
  bool stopping_ = false;
  bool woken_ = false;
};

}  // namespace hangsight::shim
