#include "model/job.h"

#include <numeric>
#include <set>
#include <unordered_map>

#include "model/limits.h"

namespace hangsight {
namespace {

using journal::State;

// The shim asks the driver about unfinished work many times a second.
bool DriverHangs(const MemberView& member) {
  constexpr Duration kLongestQuery = std::chrono::seconds(2);
  const pb::Member& data = *member.data;
  const RankView& rank = *member.rank;
  if (!member.running() || rank.stopped() || rank.Age(data.polled_ns()) < kLongestQuery ||
      (data.blind_spots() & journal::kMarksFailed) != 0) {
    return false;
  }
  for (const pb::Lane& lane : data.lanes()) {
    for (const pb::Call& call : lane.calls()) {
      const bool marked = call.index() != 0 && call.index() <= data.marked();
      if (marked && call.seq() > lane.finished() && rank.Age(call.made_ns()) >= kLongestQuery) {
        return true;
      }
    }
  }
  return false;
}

// The diagnosis counts on a lane's calls being in order, and among those that it has made.
bool IsWellFormed(const pb::Process& process) {
  for (const pb::Member& member : process.members()) {
    for (const pb::Lane& lane : member.lanes()) {
      uint64_t last = 0;
      for (const pb::Call& call : lane.calls()) {
        if (call.seq() <= last) return false;
        last = call.seq();
      }
      if (last > lane.made() || lane.made() > kMostCalls) return false;
    }
  }
  return true;
}

bool DrivesSeveralGpus(const pb::Process& process) {
  std::map<uint64_t, int> device_in;
  for (const pb::Member& member : process.members()) {
    if (member.device() < 0) continue;
    if (device_in.emplace(member.communicator(), member.device()).first->second !=
        member.device()) {
      return true;
    }
  }
  return false;
}

pb::Standing StandingOf(const MemberView& member) {
  pb::Standing standing;
  standing.set_state(member.data->state());
  if (member.state() == State::kInitFailed) {
    standing.set_init_result(member.data->error());
    standing.set_init_error(member.data->error_text());
  }
  for (const auto& [key, lane] : member.lanes) {
    if (key.first == kCollectives) standing.set_collectives(lane->made());
    if (key.first == Op::kSend) standing.set_sends(standing.sends() + lane->made());
    if (key.first == Op::kRecv) standing.set_receives(standing.receives() + lane->made());
    if (member.running() && member.data->marked() > 0 && lane->made() > lane->finished()) {
      standing.set_unfinished(standing.unfinished() + lane->made() - lane->finished());
    }
  }
  return standing;
}

pb::Communicator DescribeCommunicator(const CommunicatorView& view) {
  pb::Communicator communicator;
  communicator.set_number(view.number);
  communicator.set_size(view.size);
  communicator.set_name(view.claims.front()->data->name());
  std::multimap<int, const MemberView*> by_rank;
  for (const MemberView* member : view.claims) by_rank.emplace(member->rank->number, member);
  std::map<std::string, pb::Standing*> alike;
  for (const auto& [rank, member] : by_rank) {
    const pb::Standing standing = StandingOf(*member);
    pb::Standing*& entry = alike[standing.SerializeAsString()];
    if (entry == nullptr) *(entry = communicator.add_standings()) = standing;
    entry->add_ranks(rank);
  }
  return communicator;
}

}  // namespace

Duration RankView::Age(int64_t time_ns) const {
  const int64_t now = std::max<int64_t>(node->now_ns(), 0);
  return Duration(std::min(now - std::clamp<int64_t>(time_ns, 0, now), kLongestAgeNs));
}

pb::Rank RankView::Describe() const {
  pb::Rank rank;
  rank.set_number(number);
  rank.set_host(node->host());
  rank.set_pid(process->pid());
  rank.set_device(device);
  rank.set_process(process->id());
  rank.set_node(node->id());
  rank.set_stopped(stopped());
  if (!alive()) *rank.mutable_departure() = process->departure();
  return rank;
}

bool MemberView::replaced() const {
  return state() >= State::kDestroyed &&
         std::any_of(rank->members.begin(), rank->members.end(), [this](const MemberView* other) {
           return other != this && other->data->ready_ns() > data->state_ns();
         });
}

const pb::Call* End::Find(uint64_t seq) const {
  const auto found = std::partition_point(lane->calls().begin(), lane->calls().end(),
                                          [seq](const pb::Call& call) { return call.seq() < seq; });
  return found != lane->calls().end() && found->seq() == seq ? &*found : nullptr;
}

Job::Job(const std::vector<Source>& sources, const pb::Snapshot& snapshot) : snapshot_(snapshot) {
  for (const Source& source : sources) AddProcess(source);
  IndexCommunicators();
  ForgetIncomparableCalls();
  FindSilentRanks(NumberRanks());
}

void Job::AddProcess(const Source& source) {
  const bool rank_per_gpu = DrivesSeveralGpus(*source.process);
  std::map<int, RankView*> by_device;
  // A member has no device until its init ends, so those that have one come first.
  for (const bool has_device : {true, false}) {
    for (const pb::Member& data : source.process->members()) {
      if ((data.device() >= 0) != has_device) continue;
      const bool joins_first = !by_device.empty() && !(rank_per_gpu && has_device);
      RankView*& rank = joins_first ? by_device.begin()->second : by_device[data.device()];
      if (rank == nullptr) {
        rank = &ranks_.emplace_back(RankView{-1, data.device(), source.node, source.process});
      }
      CommunicatorView& communicator = communicators_[data.communicator()];
      MemberView& member = members_.emplace_back(MemberView{&data, rank, &communicator});
      for (const pb::Lane& lane : data.lanes())
        member.lanes[{OpOf(lane.op()), lane.peer()}] = &lane;
      member.blind_spots = data.blind_spots();
      if (DriverHangs(member)) member.blind_spots |= journal::kMarksHung;
      rank->members.push_back(&member);
      communicator.claims.push_back(&member);
      communicator.size = std::clamp(data.size(), communicator.size, kMostMembers);
      communicator.ready |= data.ready_ns() != 0;
    }
  }
}

void Job::IndexCommunicators() {
  std::multimap<std::pair<int, uint32_t>, CommunicatorView*> in_order;
  for (auto& [key, communicator] : communicators_) {
    std::set<int> contested;
    uint32_t serial = UINT32_MAX;
    for (const MemberView* member : communicator.claims) {
      serial = std::min(serial, member->data->serial());
      const int rank = member->data->rank();
      if (rank < 0 || rank >= communicator.size || member->state() == State::kInitFailed) continue;
      if (!communicator.members.emplace(rank, member).second) contested.insert(rank);
    }
    for (const int rank : contested) communicator.members.erase(rank);
    in_order.emplace(std::pair(-communicator.size, serial), &communicator);
  }
  int number = 0;
  for (const auto& [order, communicator] : in_order) communicator->number = number++;
  largest_ = in_order.begin()->second;
}

// A rank that counts calls as they are captured cannot be compared with one that counts replays.
void Job::ForgetIncomparableCalls() {
  std::set<const CommunicatorView*> by_capture;
  std::set<const CommunicatorView*> by_replay;
  for (const MemberView& member : members_) {
    if (member.data->holds_captures()) {
      by_replay.insert(member.communicator);
    } else if ((member.blind_spots & journal::kCaptured) != 0) {
      by_capture.insert(member.communicator);
    }
  }
  for (MemberView& member : members_) {
    if (by_capture.contains(member.communicator) && by_replay.contains(member.communicator)) {
      std::erase_if(member.lanes, [](const auto& lane) { return !IsBarrier(lane.first.first); });
      member.blind_spots |= journal::kCaptured;
    }
  }
}

bool Job::NumberRanks() {
  std::set<int> from_launcher;
  for (const RankView& rank : ranks_) from_launcher.insert(rank.process->launcher_rank());
  if (from_launcher.size() == ranks_.size() && *from_launcher.begin() >= 0) {
    for (RankView& rank : ranks_) rank.number = rank.process->launcher_rank();
    return true;
  }
  std::multimap<std::tuple<std::string, int, int>, RankView*> outsiders;
  std::set<int> taken;
  for (RankView& rank : ranks_) {
    for (const MemberView* member : rank.members) {
      const int claimed = member->data->rank();
      if (rank.number < 0 && member->communicator == largest_ && claimed >= 0 &&
          claimed < largest_->size && taken.insert(claimed).second) {
        rank.number = claimed;
      }
    }
    if (rank.number < 0) {
      outsiders.emplace(std::tuple(rank.node->host(), rank.process->pid(), rank.device), &rank);
    }
  }
  int64_t next = largest_->size;
  for (const auto& [order, rank] : outsiders) rank->number = static_cast<int>(next++);
  return false;
}

void Job::FindSilentRanks(bool by_launcher) {
  for (const pb::SilentNode& silent : snapshot_.silent()) {
    for (const pb::Process& process : silent.node().processes()) {
      for (const pb::Member& member : process.members()) {
        const auto communicator = communicators_.find(member.communicator());
        if (communicator == communicators_.end()) continue;
        if (!by_launcher && &communicator->second != largest_) continue;
        const int number = by_launcher ? process.launcher_rank() : member.rank();
        if (number < 0) continue;
        silent_.push_back({RankView{number, member.device(), &silent.node(), &process}.Describe(),
                           Duration(silent.silent_ns())});
        if (by_launcher) break;
      }
    }
  }
}

const MemberView* Job::FindMember(uint64_t communicator, int rank) const {
  const auto view = communicators_.find(communicator);
  if (view == communicators_.end()) return nullptr;
  const auto member = view->second.members.find(rank);
  return member != view->second.members.end() ? member->second : nullptr;
}

const Ends& Job::EndsOf(const Channel& channel) const {
  const auto [entry, is_new] = ends_.try_emplace(channel);
  Ends& ends = entry->second;
  const auto communicator = communicators_.find(channel.communicator);
  if (!is_new || communicator == communicators_.end()) return ends;
  const auto add = [&](const MemberView* member, LaneKey key) {
    if (member == nullptr) return;
    const auto lane = member->lanes.find(key);
    ends.seen.push_back(
        {member, lane != member->lanes.end() ? lane->second : &pb::Lane::default_instance()});
  };
  if (channel.is_pair()) {
    add(FindMember(channel.communicator, channel.sender), {Op::kSend, channel.receiver});
    add(FindMember(channel.communicator, channel.receiver), {Op::kRecv, channel.sender});
  } else {
    for (const auto& [rank, member] : communicator->second.members) add(member, {channel.op, 0});
  }
  ends.unseen =
      (channel.is_pair() ? 2 : communicator->second.size) - static_cast<int>(ends.seen.size());
  return ends;
}

pb::Report Job::Describe() const {
  pb::Report report;
  report.set_id(UINT64_MAX);
  for (const RankView& rank : ranks_) {
    report.set_id(std::min(report.id(), rank.process->id()));
    *report.add_ranks() = rank.Describe();
  }
  for (const auto& [key, view] : communicators_) {
    *report.add_communicators() = DescribeCommunicator(view);
  }
  const auto by_number = [](const auto* a, const auto* b) { return a->number() < b->number(); };
  std::sort(report.mutable_ranks()->pointer_begin(), report.mutable_ranks()->pointer_end(),
            by_number);
  std::sort(report.mutable_communicators()->pointer_begin(),
            report.mutable_communicators()->pointer_end(), by_number);
  return report;
}

std::vector<std::unique_ptr<Job>> SplitIntoJobs(const pb::Snapshot& snapshot) {
  std::vector<Job::Source> sources;
  std::set<uint64_t> known;
  for (const pb::Node& node : snapshot.nodes()) {
    for (const pb::Process& process : node.processes()) {
      if (process.members_size() > 0 && IsWellFormed(process) &&
          known.insert(process.id()).second) {
        sources.push_back({&node, &process});
      }
    }
  }

  std::vector<size_t> parent(sources.size());
  std::iota(parent.begin(), parent.end(), 0);
  const auto root = [&](size_t i) {
    while (parent[i] != i) i = parent[i] = parent[parent[i]];
    return i;
  };
  std::unordered_map<uint64_t, size_t> first_in;
  for (size_t i = 0; i < sources.size(); ++i) {
    for (const pb::Member& member : sources[i].process->members()) {
      const size_t other = root(first_in.emplace(member.communicator(), i).first->second);
      parent[root(i)] = other;
    }
  }

  std::map<size_t, std::vector<Job::Source>> linked;
  for (size_t i = 0; i < sources.size(); ++i) linked[root(i)].push_back(sources[i]);
  std::vector<std::unique_ptr<Job>> jobs;
  jobs.reserve(linked.size());
  for (const auto& [first, group] : linked) {
    jobs.push_back(std::make_unique<Job>(group, snapshot));
  }
  return jobs;
}

}  // namespace hangsight
