#include "nccl/monitor.h"

namespace fakegpu::nccl {

void Monitor::SetAborted(bool aborted) {
  std::lock_guard lock(mutex_);
  aborted_ = aborted;
  changed_.notify_all();
}

void Monitor::ThrowIfAborted() {
  std::lock_guard lock(mutex_);
  CheckLocked();
}

uint64_t Monitor::Snapshot() {
  std::lock_guard lock(mutex_);
  return news_;
}

void Monitor::WaitForNews(uint64_t snapshot) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return aborted_ || news_ != snapshot; });
  CheckLocked();
}

void Monitor::Announce() {
  {
    std::lock_guard lock(mutex_);
    ++news_;
  }
  changed_.notify_all();
}

void Monitor::Sleep(std::chrono::milliseconds duration) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, duration, [this] { return aborted_; });
  CheckLocked();
}

void Monitor::HangUntilAborted() {
  while (true) WaitForNews(Snapshot());
}

void Monitor::CheckLocked() const {
  if (aborted_) throw Failure{ncclInternalError, ""};
}

}  // namespace fakegpu::nccl
