#include "shim/printer.h"

#include <system_error>

#include "shim/log.h"
#include "shim/threads.h"

namespace hangsight::shim {

void Printer::Print(std::string text) {
  Afterwards([text = std::move(text)] { shim::Print(text); });
}

void Printer::Afterwards(std::function<void()> then) {
  constexpr size_t kMostJobs = 256;
  std::unique_lock lock(mutex_);
  try {
    if (!started_) StartThread(kPrinterThread, [this] { Work(); });
    started_ = true;
  } catch (const std::system_error&) {
    lock.unlock();
    return then();
  }
  if (jobs_.size() < kMostJobs) jobs_.push_back(std::move(then));
  wake_.notify_one();
}

void Printer::Work() {
  for (;;) {
    std::unique_lock lock(mutex_);
    wake_.wait(lock, [this] { return !jobs_.empty(); });
    const std::function<void()> job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    job();
  }
}

}  // namespace hangsight::shim
