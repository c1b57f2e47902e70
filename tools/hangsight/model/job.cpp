#include "model/job.h"

#include <set>
#include <unordered_set>

#include "model/disjoint_sets.h"
#include "model/limits.h"
#include "model/rank_set.h"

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

FlatMap<LaneKey, const pb::Lane*> LanesOf(const pb::Member& member,
                                          std::pmr::memory_resource* memory) {
  FlatMap<LaneKey, const pb::Lane*>::Entries lanes(memory);
  lanes.reserve(member.lanes_size());
  for (const pb::Lane& lane : member.lanes()) {
    lanes.emplace_back(LaneKey(OpOf(lane.op()), lane.peer()), &lane);
  }
  return FlatMap<LaneKey, const pb::Lane*>(std::move(lanes));
}

bool HasRepeatedLane(const pb::Member& member) {
  const auto& lanes = member.lanes();
  const auto out_of_order = [](const pb::Lane& one, const pb::Lane& next) {
    return LaneKey(OpOf(one.op()), one.peer()) >= LaneKey(OpOf(next.op()), next.peer());
  };
  // Watchers send them in order, which spares the index.
  return std::adjacent_find(lanes.begin(), lanes.end(), out_of_order) != lanes.end() &&
         std::ssize(LanesOf(member, std::pmr::get_default_resource())) != lanes.size();
}

// The diagnosis counts on lanes being distinct, and on a lane's calls being in order and among
// those that it has made.
bool IsWellFormed(const pb::Process& process) {
  for (const pb::Member& member : process.members()) {
    if (HasRepeatedLane(member)) return false;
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
  const auto& members = process.members();
  const auto like_first = [&](const pb::Member& one) {
    return one.device() == members[0].device();
  };
  if (std::all_of(members.begin(), members.end(), like_first)) return false;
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

// A pb::Standing without its ranks, which is cheap to make and to compare.
struct Progress {
  explicit Progress(const MemberView& member) : state(member.data->state()) {
    if (member.state() == State::kInitFailed) {
      init_result = member.data->error();
      init_error = member.data->error_text();
    }
    const bool marked = member.running() && member.data->marked() > 0;
    for (const auto& [key, lane] : member.lanes) {
      if (key.first == kCollectives) collectives = lane->made();
      if (key.first == Op::kSend) sends += lane->made();
      if (key.first == Op::kRecv) receives += lane->made();
      if (marked && lane->made() > lane->finished()) unfinished += lane->made() - lane->finished();
    }
  }

  void Describe(pb::Standing& standing) const {
    standing.set_state(state);
    standing.set_collectives(collectives);
    standing.set_sends(sends);
    standing.set_receives(receives);
    standing.set_unfinished(unfinished);
    standing.set_init_result(init_result);
    if (!init_error.empty()) standing.set_init_error(std::string(init_error));
  }

  // NOLINTNEXTLINE(modernize-use-nullptr): the check misreads the generated comparison.
  auto operator<=>(const Progress&) const = default;

  uint32_t state;
  uint64_t collectives = 0;
  uint64_t sends = 0;
  uint64_t receives = 0;
  uint64_t unfinished = 0;
  int32_t init_result = 0;
  std::string_view init_error;
};

void DescribeCommunicator(const CommunicatorView& view, pb::Communicator& communicator) {
  communicator.set_number(view.number);
  communicator.set_size(view.size);
  communicator.set_name(view.claims.front()->data->name());
  std::map<Progress, pb::Standing*> alike;
  for (const MemberView* member : view.claims) {
    const auto [entry, is_new] = alike.try_emplace(Progress(*member));
    if (is_new) entry->first.Describe(*(entry->second = communicator.add_standings()));
    entry->second->add_ranks(member->rank->number);
  }
  auto& standings = *communicator.mutable_standings();
  for (pb::Standing& standing : standings) {
    std::sort(standing.mutable_ranks()->begin(), standing.mutable_ranks()->end());
  }
  std::stable_sort(standings.pointer_begin(), standings.pointer_end(),
                   [](const auto* a, const auto* b) { return a->ranks(0) < b->ranks(0); });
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

const pb::Lane& MemberView::lane(LaneKey key) const {
  const auto found = lanes.find(key);
  return found != lanes.end() ? *found->second : pb::Lane::default_instance();
}

const End* Ends::Find(int rank) const {
  const auto rank_of = [](const End& end) { return end.member->data->rank(); };
  // Only the two ends of a pair are not in order.
  if (!seen.empty() && rank_of(seen.front()) == rank) return &seen.front();
  if (!seen.empty() && rank_of(seen.back()) == rank) return &seen.back();
  if (seen.size() <= 2) return nullptr;
  const auto found = std::partition_point(seen.begin(), seen.end(),
                                          [&](const End& end) { return rank_of(end) < rank; });
  return found != seen.end() && rank_of(*found) == rank ? &*found : nullptr;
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
        rank = &ranks_.emplace_back(RankView{-1, data.device(), source.node, source.process,
                                             decltype(RankView::members)(&memory_), ranks_.size()});
        if (!rank_per_gpu) rank->members.reserve(source.process->members_size());
      }
      CommunicatorView*& known = by_key_[data.communicator()];
      if (known == nullptr) known = &communicators_[data.communicator()];
      CommunicatorView& communicator = *known;
      MemberView& member = members_.emplace_back(
          MemberView{&data, rank, &communicator, LanesOf(data, &memory_), members_.size()});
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
    decltype(communicator.members)::Entries claimed;
    claimed.reserve(communicator.claims.size());
    uint32_t serial = UINT32_MAX;
    for (const MemberView* member : communicator.claims) {
      serial = std::min(serial, member->data->serial());
      const int rank = member->data->rank();
      if (rank < 0 || rank >= communicator.size || member->state() == State::kInitFailed) continue;
      claimed.emplace_back(rank, member);
    }
    communicator.members = FlatMap<int, const MemberView*>(std::move(claimed));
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
  if (by_capture.empty() || by_replay.empty()) return;
  for (MemberView& member : members_) {
    if (by_capture.contains(member.communicator) && by_replay.contains(member.communicator)) {
      member.lanes.EraseIf([](const auto& lane) { return !IsBarrier(lane.first.first); });
      member.blind_spots |= journal::kCaptured;
    }
  }
}

bool Job::NumberRanks() {
  RankSet from_launcher;
  for (const RankView& rank : ranks_) from_launcher.insert(rank.process->launcher_rank());
  if (from_launcher.size() == ranks_.size() && *from_launcher.begin() >= 0) {
    for (RankView& rank : ranks_) rank.number = rank.process->launcher_rank();
    return true;
  }
  std::multimap<std::tuple<std::string, int, int>, RankView*> outsiders;
  RankSet taken;
  for (RankView& rank : ranks_) {
    for (const MemberView* member : rank.members) {
      const int claimed = member->data->rank();
      if (rank.number < 0 && member->communicator == largest_ && claimed >= 0 &&
          claimed < largest_->size && taken.insert(claimed)) {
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
  const auto view = by_key_.find(communicator);
  if (view == by_key_.end()) return nullptr;
  const auto member = view->second->members.find(rank);
  return member != view->second->members.end() ? member->second : nullptr;
}

const Ends& Job::EndsOf(const Channel& channel) const {
  const auto [entry, is_new] = ends_.try_emplace(channel);
  if (is_new) FindEnds(channel, entry->second);
  return entry->second;
}

void Job::FindEnds(const Channel& channel, Ends& ends) const {
  ends.seen.clear();
  ends.unseen = 0;
  ends.made_by_all = ends.finished_by_all = UINT64_MAX;
  const auto found = by_key_.find(channel.communicator);
  if (found == by_key_.end()) return;
  const CommunicatorView& communicator = *found->second;
  const auto add = [&](const MemberView* member, LaneKey key) {
    const pb::Lane& lane = member->lane(key);
    ends.seen.push_back({member, &lane});
    ends.made_by_all = std::min(ends.made_by_all, lane.made());
    ends.finished_by_all = std::min(ends.finished_by_all, lane.finished());
  };
  const auto add_rank = [&](int rank, LaneKey key) {
    const auto member = communicator.members.find(rank);
    if (member != communicator.members.end()) add(member->second, key);
  };
  ends.seen.reserve(channel.is_pair() ? 2 : communicator.members.size());
  if (channel.is_pair()) {
    add_rank(channel.sender, {Op::kSend, channel.receiver});
    add_rank(channel.receiver, {Op::kRecv, channel.sender});
  } else {
    for (const auto& [rank, member] : communicator.members) add(member, {channel.op, 0});
  }
  ends.unseen = (channel.is_pair() ? 2 : communicator.size) - static_cast<int>(ends.seen.size());
}

pb::Report Job::Describe() const {
  pb::Report report;
  report.set_id(UINT64_MAX);
  report.mutable_ranks()->Reserve(static_cast<int>(ranks_.size()));
  for (const RankView& rank : ranks_) {
    report.set_id(std::min(report.id(), rank.process->id()));
    *report.add_ranks() = rank.Describe();
  }
  for (const auto& [key, view] : communicators_) {
    DescribeCommunicator(view, *report.add_communicators());
  }
  const auto by_number = [](const auto* a, const auto* b) { return a->number() < b->number(); };
  std::sort(report.mutable_ranks()->pointer_begin(), report.mutable_ranks()->pointer_end(),
            by_number);
  std::sort(report.mutable_communicators()->pointer_begin(),
            report.mutable_communicators()->pointer_end(), by_number);
  return report;
}

std::vector<std::unique_ptr<Job>> SplitIntoJobs(const pb::Snapshot& snapshot) {
  constexpr size_t kUsualProcessesOnNode = 8;
  std::vector<Job::Source> sources;
  BulkMemory memory;
  std::pmr::unordered_set<uint64_t> known(&memory);
  known.reserve(static_cast<size_t>(snapshot.nodes_size()) * kUsualProcessesOnNode);
  for (const pb::Node& node : snapshot.nodes()) {
    for (const pb::Process& process : node.processes()) {
      if (process.members_size() > 0 && IsWellFormed(process) &&
          known.insert(process.id()).second) {
        sources.push_back({&node, &process});
      }
    }
  }

  DisjointSets sets(sources.size());
  std::pmr::unordered_map<uint64_t, size_t> first_in(&memory);
  for (size_t i = 0; i < sources.size(); ++i) {
    for (const pb::Member& member : sources[i].process->members()) {
      sets.Join(i, first_in.try_emplace(member.communicator(), i).first->second);
    }
  }

  std::map<size_t, std::vector<Job::Source>> linked;
  for (size_t i = 0; i < sources.size(); ++i) linked[sets.FirstOf(i)].push_back(sources[i]);
  std::vector<std::unique_ptr<Job>> jobs;
  jobs.reserve(linked.size());
  for (const auto& [first, group] : linked) {
    jobs.push_back(std::make_unique<Job>(group, snapshot));
  }
  return jobs;
}

}  // namespace hangsight
