#include "watcher/console.h"

#include "hangsight/text.h"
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

void Console::Print(const std::string& text, ProcessSet processes) {
  if (!text.empty()) backlog_.emplace_back(PrintableLines(text), std::move(processes));
  Flush();
  if (backlog_.size() > kMaxBacklog) backlog_.pop_front();
}

void Console::Flush() {
  backlog_.remove_if([this](const auto& entry) { return TryPrint(entry.first, entry.second); });
}

bool Console::TryPrint(const std::string& text, const ProcessSet& processes) {
  if (supervisor_ == nullptr) return ranks_.Print(text, processes);
  if (!supervisor_open_) return false;
  pb::Message message;
  message.mutable_notice()->set_text(text);
  supervisor_->Send(message.SerializeAsString());
  return true;
}

void Console::SetVerdict(uint64_t job, const std::string& text) {
  if (supervisor_ == nullptr) return;
  pb::Message message;
  message.mutable_verdict()->set_job(job);
  message.mutable_verdict()->set_text(PrintableLines(text));
  supervisor_->Send(message.SerializeAsString());
}

void Console::SetStatus(uint64_t job, int status) {
  if (supervisor_ == nullptr) return;
  pb::Message message;
  message.mutable_verdict()->set_job(job);
  message.mutable_verdict()->set_status(status);
  supervisor_->Send(message.SerializeAsString());
}

}  // namespace hangsight
