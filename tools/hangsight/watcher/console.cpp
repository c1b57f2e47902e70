#include "watcher/console.h"

#include "watcher/wire.pb.h"

namespace hangsight {
namespace {

constexpr size_t kMaxBacklog = 64;

}  // namespace

Console::Console(Loop& loop, LocalRanks& ranks, const std::string& supervisor) : ranks_(ranks) {
  if (supervisor.empty()) return;
  supervisor_ = Link::DialLocal(loop, supervisor,
                                {.on_open = [this] { supervisor_open_ = true; },
                                 .on_close = [this](std::error_code) { supervisor_ = nullptr; }});
}

void Console::Print(const std::string& text) {
  if (!text.empty() && backlog_.size() < kMaxBacklog) backlog_.push_back(text);
  Flush();
}

void Console::Flush() {
  for (; !backlog_.empty(); backlog_.pop_front()) {
    if (supervisor_ == nullptr) {
      if (!ranks_.Print(backlog_.front())) return;
      continue;
    }
    if (!supervisor_open_) return;
    pb::Message message;
    message.mutable_notice()->set_text(backlog_.front());
    supervisor_->Send(message.SerializeAsString());
  }
}

void Console::SetVerdict(uint64_t job, const std::string& text) {
  if (supervisor_ == nullptr) return;
  pb::Message message;
  message.mutable_verdict()->set_job(job);
  message.mutable_verdict()->set_text(text);
  supervisor_->Send(message.SerializeAsString());
}

}  // namespace hangsight
