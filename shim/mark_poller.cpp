#include "shim/mark_poller.h"

#include <utility>

#include "hangsight/dither.h"
#include "hangsight/doze.h"
#include "shim/threads.h"

namespace hangsight::shim {
namespace {

using namespace std::chrono_literals;

// One pace within a step and between steps, so that the looks are a fair sample of the time.
constexpr Duration kPollInterval = 20ms;

// This matters only while there is no watcher. Two seconds would pass for a driver that hangs.
constexpr Duration kDozingInterval = 1s;

}  // namespace

bool MarkPoller::Start() {
  if (started_.exchange(true)) return false;
  StartThread(kPollerThread, [this] { Run(); });
  return true;
}

void MarkPoller::Run() {
  // Launches never wake this thread, which would cost them a system call. The watcher does.
  Instant busy_at = Now();
  for (bool last_look = false; !last_look;) {
    const Instant now = Now();
    const Duration rest =
        Dithered(now - busy_at < kDozeAfter ? kPollInterval : kDozingInterval, now);
    bool busy = false;
    {
      std::unique_lock lock(mutex_);
      wake_.WaitUntil(lock, now + rest, [this] { return stopping_ || woken_; });
      last_look = stopping_;
      busy = std::exchange(woken_, false);
    }
    registry_.ForEachOpen([&](Communicator& communicator) { busy |= communicator.marks().Poll(); });
    if (busy) busy_at = Now();
  }
  stopped_ = true;
}

void MarkPoller::Wake() {
  {
    const std::lock_guard lock(mutex_);
    woken_ = true;
  }
  wake_.Notify();
}

void MarkPoller::Stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.Notify();
  if (started_) WaitBriefly([this] { return stopped_.load(); });
}

}  // namespace hangsight::shim
