#include "scale/hub.h"

#include <ctime>
#include <stdexcept>

namespace hangsight::scale {
namespace {

using namespace std::chrono_literals;

LinkId LinkOf(int node) {
  return node + 1;
}

}  // namespace

Duration CpuTime() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + Duration(time.tv_nsec);
}

Hub::Hub()
    : leader_(
          Patience(), [](pb::Report& report) { report.set_name("training"); },
          [this](LinkId, const pb::Message& message) { OnSend(message); }) {}

void Hub::Hear(Nodes& nodes) {
  for (int node = 0; node < nodes.size(); ++node) {
    nodes.Attach(node, now_, [&](const pb::Message& message) {
      if (!attached_ || !message.has_attach()) Receive(node, message, now_);
    });
  }
  attached_ = true;
}

void Hub::Turn(Nodes& nodes) {
  const Duration before = CpuTime();
  leader_.Tick({LinkOf(1), LinkOf(2), LinkOf(3)}, now_);
  cost_.time += CpuTime() - before;
  if (const std::optional<pb::Pull> pull = std::exchange(pull_, std::nullopt)) {
    ++cost_.pulls;
    for (int node = 0; node < nodes.size(); ++node) {
      const Instant arrival = now_ + Duration(500ms) * (node + 1) / nodes.size();
      nodes.Reply(node, *pull, now_,
                  [&](const pb::Message& message) { Receive(node, message, arrival); });
    }
  }
  now_ += 1s;
}

void Hub::Receive(int node, const pb::Message& message, Instant now) {
  const std::string bytes = message.SerializeAsString();
  cost_.bytes_in += bytes.size();
  cost_.largest_message = std::max(cost_.largest_message, bytes.size());
  const Duration before = CpuTime();
  {
    Arena arena(Arena::Use::kMessage);
    auto& parsed = arena.Make<pb::Message>();
    if (!parsed.ParseFromString(bytes)) throw std::logic_error("a message does not parse");
    leader_.OnMessage(LinkOf(node), parsed, now);
  }
  cost_.time += CpuTime() - before;
}

void Hub::OnSend(const pb::Message& message) {
  const std::string bytes = message.SerializeAsString();
  cost_.largest_message = std::max(cost_.largest_message, bytes.size());
  if (message.has_pull() && !pull_) pull_ = message.pull();
  if (message.has_report() && message.report().revision() != report_.revision()) {
    pb::Message parsed;
    if (!parsed.ParseFromString(bytes)) throw std::logic_error("a report does not parse");
    report_.Swap(parsed.mutable_report());
  }
}

}  // namespace hangsight::scale
