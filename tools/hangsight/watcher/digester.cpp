#include "watcher/digester.h"

#include "diagnosis/coverage.h"

namespace hangsight {
namespace {

using namespace std::chrono_literals;

// A rank that has left may turn out to have been waiting for one that left before it.
constexpr Duration kEndedWaitsCount = std::chrono::seconds(15);

// The leader looks each time that a node has been still for one of these. The later ones are for
// cycles that take longer to prove.
constexpr std::array<Duration, 4> kStillTimes = {400ms, 900ms, 2800ms, 6s};

// Members that contradict each other in an init have by then all been let in.
constexpr Duration kInitLookAfter = 300ms;

using Hashes = std::map<Channel, std::set<std::pair<uint64_t, uint64_t>>>;

void CollectCheckpoints(MemberLog& member, Instant now, Hashes& hashes) {
  for (auto& [key, lane] : member.lanes) {
    if (IsBarrier(key.first)) continue;
    for (const LaneLog::Call* call : lane.TakeCheckpoints(now)) {
      hashes[member.ChannelOf(key)].emplace(call->seq, call->hash);
    }
  }
}

void AddCheckpoints(const Hashes& hashes, pb::Digest& digest) {
  for (const auto& [channel, points] : hashes) {
    pb::Checkpoints& checkpoints = *digest.add_checkpoints();
    *checkpoints.mutable_channel() = channel.Id();
    for (const auto& [seq, hash] : points) {
      checkpoints.add_seqs(seq);
      checkpoints.add_hashes(hash);
    }
  }
}

template <typename Set>
void SetKeys(pb::Keys& keys, const Set& set) {
  keys.mutable_communicators()->Assign(set.begin(), set.end());
}

}  // namespace

void Digester::Survey(const ProcessLog& log, const MemberLog& member, Instant now,
                      State& state) const {
  const journal::CommunicatorInfo& info = member.info;
  std::optional<Instant> stopped_at;
  if (log.departure()) stopped_at = Instant(log.departure()->at_ns());
  if (info.state >= journal::State::kDestroyed) stopped_at = info.state_since;
  if (stopped_at || info.state >= journal::State::kDestroying) state.left.insert(info.key);

  if (info.ready_at != Instant() && !log.departure()) {
    state.largest_ready = std::max(state.largest_ready, info.size);
    if (info.ready_at <= now - kTimeToMeet) {
      state.largest_settled = std::max(state.largest_settled, info.size);
    }
  }

  const bool slow_init = info.state == journal::State::kInitialising && !log.departure() &&
                         info.state_since <= now - kInitLookAfter;
  if (slow_init || info.state == journal::State::kInitFailed) {
    state.init_faults += HashOf(log.id(), info.serial, info.state);
  }

  state.moved_at = std::max(state.moved_at, member.gpu.changed_at);
  if (info.size < 2 || (stopped_at && *stopped_at < now - kEndedWaitsCount)) return;
  for (const auto& [key, lane] : member.lanes) {
    state.moved_at = std::max(state.moved_at, lane.last_made_at());
    const LaneLog::Call* call = lane.Outstanding(member.marked);
    if (call == nullptr) continue;
    state.waiting.insert(info.key);
    if (stopped_at) continue;
    // A host that is far ahead of a GPU that keeps moving is no cause for a close watch.
    state.overdue |= call->made_at <= now - patience_.absent ||
                     std::max(call->made_at, member.gpu.changed_at) <= now - patience_.least();
    state.unfinished |= call->index <= member.marked || call->index > member.returned;
  }
}

std::optional<pb::Digest> Digester::Next(std::list<ProcessLog>& logs, Instant now) {
  State state;
  Hashes hashes;
  for (ProcessLog& log : logs) {
    if (log.departure()) state.departures += log.id();
    state.input_looks += log.inputs().looks();
    state.moved_at = std::max(state.moved_at, log.host().last_wait());
    for (auto& [serial, member] : log.members()) {
      // Until its init ends, a child communicator does not know its rank.
      if (!member.identified() || member.info.rank < 0) continue;
      Survey(log, member, now, state);
      if (member.info.size > 1) CollectCheckpoints(member, now, hashes);
    }
  }

  if (state.unfinished) {
    state.stillness = std::count_if(kStillTimes.begin(), kStillTimes.end(),
                                    [&](Duration time) { return state.moved_at <= now - time; });
  }

  pb::Digest digest;
  AddCheckpoints(hashes, digest);
  if (!told_ || told_->waiting != state.waiting) SetKeys(*digest.mutable_waiting(), state.waiting);
  if (!told_ || told_->left != state.left) SetKeys(*digest.mutable_left(), state.left);
  digest.set_look(!told_ || state.departures != told_->departures ||
                  state.stillness > told_->stillness || state.input_looks != told_->input_looks ||
                  (state.init_faults != told_->init_faults && state.init_faults != 0) ||
                  state.largest_ready > told_->largest_ready ||
                  state.largest_settled > told_->largest_settled);
  const bool changed = digest.ByteSizeLong() > 0 || told_->overdue != state.overdue;
  digest.set_overdue(state.overdue);
  told_ = std::move(state);
  return changed ? std::optional(std::move(digest)) : std::nullopt;
}

void Digester::StartOver(std::list<ProcessLog>& logs) {
  told_.reset();
  for (ProcessLog& log : logs) {
    for (auto& [serial, member] : log.members()) {
      for (auto& [key, lane] : member.lanes) lane.ForgetCheckpoints();
    }
  }
}

}  // namespace hangsight
