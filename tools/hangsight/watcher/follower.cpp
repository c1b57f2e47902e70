#include "watcher/follower.h"

namespace hangsight {
namespace {

constexpr size_t kReportsKept = 16;

// Enough to show that a rank which exited early had skipped a call shortly before.
FocusMap LastCollectives(ProcessLog& log) {
  constexpr uint64_t kCalls = 64;
  FocusMap focus;
  for (const auto& [serial, member] : log.members()) {
    const auto lane = member.lanes.find({kCollectives, 0});
    if (lane == member.lanes.end()) continue;
    const uint64_t made = lane->second.made();
    focus[member.ChannelOf(lane->first)].push_back({made - std::min(made, kCalls), made});
  }
  return focus;
}

bool Continues(const pb::Report& report, const pb::Report& earlier) {
  if (report.id() == earlier.id()) return true;
  std::set<uint64_t> processes;
  for (const pb::Rank& rank : report.ranks()) processes.insert(rank.process());
  return std::all_of(earlier.ranks().begin(), earlier.ranks().end(),
                     [&](const pb::Rank& rank) { return processes.contains(rank.process()); });
}

}  // namespace

Follower::Follower(pb::Node identity, Patience patience, std::list<ProcessLog>& logs,
                   Send to_leader, Annotate annotate)
    : identity_(std::move(identity)),
      logs_(logs),
      send_(std::move(to_leader)),
      annotate_(std::move(annotate)),
      digester_(patience) {}

void Follower::Attach(Instant now) {
  pb::Message message;
  message.mutable_attach();
  send_(message);
  for (const KeptReport& kept : reports_) {
    *message.mutable_report() = kept.latest;
    send_(message);
  }
  if (!roster_.nodes().empty()) {
    *message.mutable_roster() = roster_;
    send_(message);
  }
  wills_.ForEach(0, now, [this](pb::Node will) { SendWill(std::move(will)); });
  digester_.StartOver(logs_);
  Tick(now);
}

void Follower::SendWill(pb::Node will) {
  pb::Message message;
  *message.mutable_will() = std::move(will);
  send_(message);
}

void Follower::Tick(Instant now) {
  std::set<uint64_t> departed;
  for (ProcessLog& log : logs_) {
    if (!log.departure()) continue;
    departed.insert(log.id());
    if (departed_.contains(log.id())) continue;
    pb::Node will = identity_;
    will.set_now_ns(now.count());
    pb::Pull everything;
    everything.set_details(true);
    log.Describe(LastCollectives(log), everything.details(), *will.add_processes());
    annotate_(everything, will);
    wills_.Add(will, now);
    SendWill(std::move(will));
  }
  departed_ = std::move(departed);

  if (auto digest = digester_.Next(logs_, now)) {
    pb::Message message;
    *message.mutable_digest() = std::move(*digest);
    send_(message);
  }
}

void Follower::OnPull(const pb::Pull& pull, Instant now) {
  FocusMap focus;
  for (const pb::Focus& calls : pull.focus()) {
    focus[Channel::Of(calls.channel())].push_back({calls.first(), calls.last()});
  }
  pb::Message message;
  message.mutable_pull_reply()->set_round(pull.round());
  pb::Node& node = *message.mutable_pull_reply()->mutable_node() = identity_;
  node.set_now_ns(now.count());
  for (const ProcessLog& log : logs_) log.Describe(focus, pull.details(), *node.add_processes());
  annotate_(pull, node);
  send_(message);
}

std::vector<pb::Report> Follower::Keep(const pb::Report& report) {
  const auto other = [&](const KeptReport& kept) { return !Continues(report, kept.latest); };
  auto continued = std::stable_partition(reports_.begin(), reports_.end(), other);
  if (continued == reports_.end()) {
    continued = reports_.insert(continued, {{}, report.id(), report.name(), report.found_at_ms()});
  }
  std::vector<pb::Report> shown;
  for (; continued != reports_.end(); ++continued) {
    pb::Report& copy = shown.emplace_back(continued->latest = report);
    copy.set_id(continued->id);
    copy.set_name(continued->name);
    copy.set_found_at_ms(continued->found_at_ms);
  }
  if (reports_.size() > kReportsKept) reports_.pop_front();
  return shown;
}

}  // namespace hangsight
