#include "diagnosis/stalls.h"

#include <optional>

namespace hangsight {
namespace {

using Evidence = Wait::Evidence;

// NCCL refuses a call before it does anything that blocks.
constexpr Duration kRefusalTime = std::chrono::milliseconds(200);

const std::vector<Wait> kNoWaits;

// Whether the marks say that this call is in the oldest unfinished launch, or behind it.
bool SeenUnfinished(const MemberView& member, const pb::Call& call) {
  return member.data->pending_first() != 0 && call.index() >= member.data->pending_first() &&
         (member.blind_spots & journal::kMarksHung) == 0;
}

std::optional<Evidence> EvidenceFor(const End& end, const pb::Call& call) {
  const pb::Member& member = *end.member->data;
  if (call.seq() <= end.lane->finished() || !Stands(end, call)) return std::nullopt;
  // Once one member is ready all have joined, and a non-blocking init may only seem unfinished.
  if (OpOf(call.op()) == Op::kInit && end.member->communicator->ready) return std::nullopt;
  if (IsInside(end, call)) return Evidence::kInside;
  if (!SeenUnfinished(*end.member, call)) {
    // A captured call runs only when its graph does, which we do not see.
    if ((member.blind_spots() & journal::kCaptured) != 0) return std::nullopt;
    return Evidence::kPresumed;
  }
  // Later launches wait for that one, not for other ranks.
  if (call.index() > member.pending_last()) return std::nullopt;
  return Evidence::kOnGpu;
}

}  // namespace

Duration Wait::staleness() const {
  return evidence == Evidence::kOnGpu ? rank().Age(end.member->data->polled_ns()) : Duration();
}

bool IsInside(const End& end, const pb::Call& call) {
  if (IsBarrier(OpOf(call.op()))) return call.seq() > end.lane->finished();
  return call.index() > end.member->data->returned();
}

bool Stands(const End& end, const pb::Call& call) {
  return !IsInside(end, call) || end.rank().Age(call.made_ns()) >= kRefusalTime;
}

Position PositionOf(const End& end, uint64_t seq) {
  if (end.lane->finished() >= seq) return Position::kThere;
  if (end.lane->made() < seq) return Position::kMissing;
  const pb::Member& member = *end.member->data;
  const pb::Call* call = end.Find(seq);
  // A snapshot has the calls of the oldest unfinished launch.
  if (call == nullptr) return member.pending_first() != 0 ? Position::kQueued : Position::kUnknown;
  if (call->reached_ns() != 0 || IsInside(end, *call)) return Position::kThere;
  if (!SeenUnfinished(*end.member, *call)) return Position::kUnknown;
  const bool oldest = call->index() <= member.pending_last();
  return oldest && member.begin_unmarked() ? Position::kUnknown : Position::kQueued;
}

bool IsLate(const End& end, uint64_t seq) {
  if (!end.member->running() || end.rank().stopped()) return end.lane->finished() < seq;
  return PositionOf(end, seq) <= Position::kQueued;
}

Duration SinceLastArrival(const Job& job, const Place& place) {
  Duration since = Duration::max();
  for (const End& end : job.EndsOf(place.first).seen) {
    if (const pb::Call* call = end.Find(place.second)) {
      since = std::min(since, end.rank().Age(std::max(call->made_ns(), call->reached_ns())));
    }
  }
  return since;
}

Duration TimeLost(const RankView& rank, Duration span) {
  Duration lost{};
  for (const MemberView* member : rank.members) {
    const Duration began = std::min(span, rank.Age(member->data->held_from_ns()));
    lost = std::max(lost, began - rank.Age(member->data->held_until_ns()));
  }
  return lost;
}

Duration SinceGpuMoved(const RankView& rank) {
  Duration since = Duration::max();
  for (const MemberView* member : rank.members) {
    since = std::min(since, rank.Age(member->data->changed_ns()));
  }
  return since;
}

bool DependsOn(const Wait& wait, const End& other) {
  const int root = wait.call->peer();
  switch (OpOf(wait.call->op())) {
    case Op::kBroadcast:
    case Op::kScatter:
      return other.member->data->rank() == root;
    case Op::kReduce:
    case Op::kGather:
      return wait.end.member->data->rank() == root;
    case Op::kSend:
      return false;
    case Op::kRecv:
      return wait.call->count() > 0;
    default:
      return true;
  }
}

Stalls::Stalls(const Job& job) {
  for (const auto& [key, communicator] : job.communicators()) {
    // Nobody waits for a communicator of one.
    if (communicator.size < 2) continue;
    bool in_use = false;
    for (const auto& [rank, member] : communicator.members) {
      if (!member->replaced()) Collect(job, *member);
      in_use |= member->running() && !Of(*member).empty();
    }
    // Once everyone has rebuilt, their old waits say nothing about what happens next.
    for (const auto& [rank, member] : communicator.members) {
      if (in_use && member->replaced()) Collect(job, *member);
    }
  }
}

void Stalls::Collect(const Job& job, const MemberView& member) {
  for (const auto& [key, lane] : member.lanes) {
    const Channel channel = Channel::Of(member.data->communicator(), member.data->rank(), key);
    for (const pb::Call& call : lane->calls()) {
      const End end{&member, lane};
      const auto evidence = EvidenceFor(end, call);
      if (!evidence) continue;
      const Wait wait{{channel, call.seq()}, end, &call, *evidence};
      if (evidence == Evidence::kPresumed) {
        const std::vector<End>& ends = job.EndsOf(channel).seen;
        const auto holds_up = [&](const End& other) {
          return other.lane->made() < call.seq() && DependsOn(wait, other);
        };
        if (std::none_of(ends.begin(), ends.end(), holds_up)) continue;
      }
      by_place_[wait.place].push_back(wait);
      by_member_[&member].push_back(wait);
      if (evidence == Evidence::kPresumed) break;
    }
  }
}

std::vector<const Wait*> Stalls::Lasting(const RankView& rank, const Patience& patience) const {
  std::vector<const Wait*> waits;
  for (const MemberView* member : rank.members) {
    for (const Wait& wait : Of(*member)) {
      if (wait.lasted() >= patience.brief()) waits.push_back(&wait);
    }
  }
  return waits;
}

const std::vector<Wait>& Stalls::At(const Place& place) const {
  const auto found = by_place_.find(place);
  return found != by_place_.end() ? found->second : kNoWaits;
}

const std::vector<Wait>& Stalls::Of(const MemberView& member) const {
  const auto found = by_member_.find(&member);
  return found != by_member_.end() ? found->second : kNoWaits;
}

}  // namespace hangsight
