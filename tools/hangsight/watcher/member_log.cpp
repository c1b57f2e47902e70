#include "watcher/member_log.h"

#include <cstring>

namespace hangsight {
namespace {

template <size_t size>
std::string TextIn(const std::array<char, size>& field) {
  return {field.data(), strnlen(field.data(), size)};
}

}  // namespace

void MemberLog::Apply(const journal::Record& record) {
  if (record.signature.op > kLastOp) return;
  lanes[LaneOf(record.signature)].Apply(record);
  if (record.index != 0) last_index = record.index - (record.retracted != 0 ? 1 : 0);
}

void MemberLog::Reconcile(bool complete) {
  // Destroy returns only when the work is done, marked or not.
  const bool drained = info.state == journal::State::kDestroyed && gpu.pending_first == 0;
  uint64_t counted = 0;
  for (auto& [key, lane] : lanes) {
    if (IsBarrier(key.first)) {
      lane.NoteBarriersReturned(barriers_returned[BarrierIndex(key.first)]);
      continue;
    }
    counted += lane.made();
    lane.NoteReached(gpu.reached, gpu.changed_at);
    lane.NoteFinished(drained ? returned : gpu.finished);
  }
  // A lane's next record gives its count again, so this blind spot can heal.
  if (complete && counted < std::max(last_index, returned)) blind_spots |= journal::kHistoryOverrun;
}

void MemberLog::Describe(const FocusMap& focus, pb::Member& member) const {
  member.set_communicator(info.key);
  member.set_rank(info.rank);
  member.set_size(info.size);
  member.set_device(info.device);
  member.set_serial(info.serial);
  member.set_state(static_cast<uint32_t>(info.state));
  member.set_blind_spots(blind_spots);
  member.set_name(TextIn(info.name));
  member.set_init_result(info.init_result);
  member.set_init_error(TextIn(info.init_error));
  member.set_ready_ns(info.ready_at.count());
  member.set_state_ns(info.state_since.count());
  member.set_returned(returned);
  member.set_marked(marked);
  member.set_pending_first(gpu.pending_first);
  member.set_pending_last(gpu.pending_last);
  member.set_polled_ns(gpu.polled_at.count());
  for (const auto& [key, log] : lanes) {
    pb::Lane& lane = *member.add_lanes();
    lane.set_op(static_cast<uint32_t>(key.first));
    lane.set_peer(key.second);
    const auto ranges = focus.find(ChannelOf(key));
    log.Describe(member, ranges != focus.end() ? ranges->second : std::vector<SeqRange>(), lane);
  }
}

}  // namespace hangsight
