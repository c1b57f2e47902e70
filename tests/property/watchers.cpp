#include "property/watchers.h"

#include <csignal>

namespace hangsight::sim {
namespace {

// As in the shim's poller and in the watcher.
constexpr Duration kBusyPoll = 10ms;
constexpr Duration kIdlePoll = 25ms;
constexpr Duration kTick = 40ms;
constexpr Duration kHurriedTick = 5ms;
constexpr Duration kHurryTime = 200ms;
constexpr Duration kLinger = 150ms;
constexpr Duration kLongestLingerForPulls = 1s;

// A loaded host now and then keeps the poller off its cores for this long.
constexpr Duration kLongestPollLag = 300ms;

constexpr int kFirstPid = 4000;

}  // namespace

Watchers::Watchers(const Program& program, uint64_t seed, Timeline& timeline)
    : program_(program),
      timeline_(timeline),
      random_(seed, Random::kWatchers),
      longest_delay_(random_.OneOf<Duration>({1ms, 10ms, 60ms})),
      processes_(program.size()),
      nodes_((program.size() - 1) / program.ranks_per_node + 1),
      leader_(
          Patience(kPatience), [](pb::Report& report) { report.set_name("simulated"); },
          std::bind_front(&Watchers::SendToFollower, this)) {
  for (Node& node : nodes_) node.clock_offset = 1h + random_.UpTo(1000h);
}

void Watchers::OnEnter(int rank, const Step& step) {
  Process& process = processes_[rank];
  process.frozen = step.kind == Step::kFreeze;
  if (!process.writer && step.kind == Step::kCreate) StartProcess(rank);
  if (!process.writer) return;
  process.writer->Enter(step, ClockOf(NodeOf(rank)));
  for (const Call& call : step.calls) NodeOf(rank).sites.insert(call.site);
}

void Watchers::OnReturn(int rank, const Step& step, Marks marks) {
  Process& process = processes_[rank];
  if (process.writer) process.writer->Return(step, marks, ClockOf(NodeOf(rank)));
}

void Watchers::OnDeparture(int rank, std::optional<int> status) {
  Process& process = processes_[rank];
  Node& node = NodeOf(rank);
  process.alive = false;
  if (!process.writer) return;
  pb::Departure departure;
  if (status) {
    process.writer->Exit(*status, ClockOf(node));
  } else if (random_.Percent(70)) {
    // Otherwise the launcher was quicker to ask the kernel.
    departure.set_signal(SIGKILL);
  }
  timeline_.After(random_.UpTo(20ms), [this, &process, &node, departure] {
    process.log->Depart(departure, ClockOf(node));
    node.needed_at = node.departed_at = timeline_.now();
    Tick(node);
  });
}

void Watchers::StartProcess(int rank) {
  Process& process = processes_[rank];
  Node& node = NodeOf(rank);
  process.writer.emplace(program_, rank);
  process.log =
      &node.logs.emplace_back(random_.Bits(), kFirstPid + rank, process.writer->journal());
  if (!node.follower) StartWatcher(node);
  PollMarks(rank);
}

void Watchers::PollMarks(int rank) {
  Process& process = processes_[rank];
  if (!process.alive) return;
  const bool busy = !process.frozen && process.writer->Poll(ClockOf(NodeOf(rank)));
  const Duration lag = random_.UpTo(random_.Percent(1) ? kLongestPollLag : 2ms);
  timeline_.After((busy ? kBusyPoll : kIdlePoll) + lag, [this, rank] { PollMarks(rank); });
}

void Watchers::StartWatcher(Node& node) {
  pb::Node identity;
  identity.set_id(random_.Bits());
  identity.set_host("node" + std::to_string(&node - nodes_.data()));
  node.link = by_link_.size();
  by_link_.push_back(&node);
  node.follower.emplace(identity, Patience(kPatience), node.logs,
                        std::bind_front(&Watchers::SendToLeader, this, std::ref(node)),
                        std::bind_front(&Watchers::Annotate, this, std::cref(node)));
  timeline_.After(random_.UpTo(kTick), [this, &node] {
    for (ProcessLog& log : node.logs) log.Read(ClockOf(node));
    node.follower->Attach(ClockOf(node));
    node.attached = true;
    TickUntilFinished(node);
  });
}

void Watchers::TickUntilFinished(Node& node) {
  Tick(node);
  if (Finished(node)) {
    node.attached = false;
    node.follower.reset();
    return Deliver(node.up_at, node.link, [this, link = node.link] {
      leader_.OnFollowerLost(link, ClockOf(*by_link_[kSelf]));
    });
  }
  const Duration tick = timeline_.now() - node.departed_at < kHurryTime ? kHurriedTick : kTick;
  timeline_.After(tick + random_.UpTo(2ms), [this, &node] { TickUntilFinished(node); });
}

void Watchers::Tick(Node& node) {
  if (!node.attached) return;
  const Instant now = ClockOf(node);
  for (ProcessLog& log : node.logs) log.Read(now);
  node.follower->Tick(now);
  if (node.link == kSelf) leader_.Tick({}, now);
}

// The leader's watcher stays to the end, since no election is simulated.
bool Watchers::Finished(const Node& node) const {
  const auto departed = [](const ProcessLog& log) { return log.departure().has_value(); };
  return node.link != kSelf && timeline_.now() - node.needed_at > kLinger &&
         std::all_of(node.logs.begin(), node.logs.end(), departed);
}

void Watchers::Annotate(const Node& node, const pb::Pull& pull, pb::Node& reply) const {
  for (pb::Process& process : *reply.mutable_processes()) {
    process.set_stopped(processes_[process.pid() - kFirstPid].frozen);
    if (std::count(pull.inspect().begin(), pull.inspect().end(), process.id()) > 0) {
      process.mutable_inspection()->set_unavailable("a simulated rank has no stack");
    }
  }
  if (!pull.details()) return;
  for (const uint64_t id : node.sites) {
    pb::Site& site = *reply.add_sites();
    site.set_id(id);
    pb::Frame& frame = *site.add_frames();
    frame.set_function("main");
    frame.set_file("train.py");
    frame.set_line(static_cast<int32_t>(id));
  }
}

void Watchers::Deliver(Instant& last_arrival, LinkId link, std::function<void()> arrive) {
  const Duration delay = link == kSelf ? 0ms : random_.UpTo(longest_delay_);
  last_arrival = std::max(last_arrival, timeline_.now() + delay);
  timeline_.At(last_arrival, std::move(arrive));
}

void Watchers::SendToLeader(Node& node, const pb::Message& message) {
  if (node.link == kSelf) return leader_.OnMessage(kSelf, message, ClockOf(node));
  Deliver(node.up_at, node.link, [this, link = node.link, message] {
    const Instant now = ClockOf(*by_link_[kSelf]);
    leader_.OnMessage(link, message, now);
    if (message.digest().has_left() || message.digest().look()) leader_.Tick({}, now);
  });
}

void Watchers::SendToFollower(LinkId link, const pb::Message& message) {
  if (message.has_report()) {
    const pb::Report& report = message.report();
    const bool known = std::any_of(reports_.begin(), reports_.end(), [&](const SentReport& sent) {
      return sent.report.id() == report.id() && sent.report.revision() == report.revision();
    });
    if (!known) reports_.push_back({timeline_.now(), report});
  }
  // Followers keep the rest only for a next leader.
  if (!message.has_pull()) return;
  Node& node = *by_link_.at(link);
  Deliver(node.down_at, link, [this, &node, link, pull = message.pull()] {
    if (!node.attached || node.link != link) return;
    for (ProcessLog& log : node.logs) log.Read(ClockOf(node));
    node.follower->OnPull(pull, ClockOf(node));
    node.needed_at = std::max(node.needed_at,
                              std::min(timeline_.now(), node.departed_at + kLongestLingerForPulls));
  });
}

}  // namespace hangsight::sim
