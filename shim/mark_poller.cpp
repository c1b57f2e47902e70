#include "shim/mark_poller.h"

#include "hangsight/dither.h"
#include "shim/threads.h"

namespace hangsight::shim {

using namespace std::chrono_literals;

bool MarkPoller::Start() {
  if (started_.exchange(true)) return false;
  StartThread("hangsight-gpu", [this] { Run(); });
  return true;
}

void MarkPoller::Run() {
  // Launches never wake this thread, which would cost them a system call.
  Instant busy_at{};
  for (bool last_look = false; !last_look;) {
    // One pace within a step and between steps, so that the looks are a fair sample of the time.
    const Instant now = Now();
    const Duration rest = Dithered(now - busy_at < 2s ? 10ms : 25ms, now);
    {
      std::unique_lock lock(mutex_);
      last_look = wake_.wait_for(lock, rest, [this] { return stopping_; });
    }
    bool busy = false;
    registry_.ForEach([&](Communicator& communicator) { busy |= communicator.marks().Poll(); });
    if (busy) busy_at = Now();
  }
  stopped_ = true;
}

void MarkPoller::Stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  if (started_) WaitBriefly([this] { return stopped_.load(); });
}

}  // namespace hangsight::shim
