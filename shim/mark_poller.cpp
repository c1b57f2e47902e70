#include "shim/mark_poller.h"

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
  for (bool last_look = false, busy = false; !last_look;) {
    {
      std::unique_lock lock(mutex_);
      last_look = wake_.wait_for(lock, busy ? 10ms : 25ms, [this] { return stopping_; });
    }
    busy = false;
    registry_.ForEach([&](Communicator& communicator) { busy |= communicator.marks().Poll(); });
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
