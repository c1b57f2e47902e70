// Built for glibc before 2.30, std::condition_variable times its waits by the wall clock. They then
// last as much longer as that is set back.
#pragma once

#include <pthread.h>

#include <mutex>

#include "hangsight/clock.h"

namespace hangsight::shim {

// Never destroyed, like all that our threads use.
class SteadyCondition {
 public:
  SteadyCondition() {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&condition_, &attributes);
  }
  SteadyCondition(const SteadyCondition&) = delete;
  SteadyCondition& operator=(const SteadyCondition&) = delete;

  void Notify() { pthread_cond_signal(&condition_); }

  template <typename Done>
  void WaitUntil(std::unique_lock<std::mutex>& lock, Instant deadline, Done done) {
    const auto seconds = std::chrono::floor<std::chrono::seconds>(deadline);
    const timespec until{seconds.count(), (deadline - seconds).count()};
    while (!done()) {
      if (pthread_cond_timedwait(&condition_, lock.mutex()->native_handle(), &until) != 0) return;
    }
  }

 private:
  pthread_cond_t condition_;
};

}  // namespace hangsight::shim
