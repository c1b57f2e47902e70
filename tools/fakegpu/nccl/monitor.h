#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>

#include "nccl/call.h"

namespace fakegpu::nccl {

// Where all of a communicator's waiting happens, so that one flag can abort every wait.
class Monitor {
 public:
  void SetAborted(bool aborted);
  void ThrowIfAborted();

  // To wait for a condition: take a Snapshot, test the condition, then WaitForNews.
  uint64_t Snapshot();
  void WaitForNews(uint64_t snapshot);
  void Announce();

  void Sleep(std::chrono::milliseconds duration);
  [[noreturn]] void HangUntilAborted();

 private:
  void CheckLocked() const;

  std::mutex mutex_;
  std::condition_variable changed_;
  uint64_t news_ = 0;
  bool aborted_ = false;
};

}  // namespace fakegpu::nccl
