#include "diagnosis/outcome.h"

namespace hangsight {
namespace {

bool SurvivorsRebuilt(const Job& job, const pb::Finding& finding) {
  bool any = false;
  for (const pb::Waiter& waiter : finding.waiters()) {
    const MemberView* member = job.FindMember(waiter.channel().communicator(), waiter.member());
    if (member == nullptr) continue;
    if (member->replaced()) {
      any = true;
    } else if (member->rank->alive()) {
      return false;
    }
  }
  return any;
}

bool EveryEnd(const Ends& ends, uint64_t (pb::Lane::*count)() const, uint64_t seq) {
  return ends.unseen == 0 && !ends.seen.empty() &&
         std::all_of(ends.seen.begin(), ends.seen.end(),
                     [&](const End& end) { return (end.lane->*count)() >= seq; });
}

bool Released(const Job& job, const pb::Finding& finding, const pb::Waiter& waiter,
              const Patience& patience) {
  const Ends& ends = job.EndsOf(Channel::Of(waiter.channel()));
  for (const End& end : ends.seen) {
    if (end.member->data->rank() != waiter.member()) continue;
    if (end.lane->finished() >= waiter.seq()) return true;
    // An absence ends when the call is made, which also shows without GPU marks.
    // It stands if it has cost victims, unless they left too soon for it to be the clear cause.
    const bool stands =
        !finding.victims().empty() && Duration(finding.waited_ns()) >= patience.least();
    const auto stopped = [](const End& other) { return other.rank().stopped(); };
    return finding.kind() == pb::Finding::ABSENT && !stands &&
           std::none_of(ends.seen.begin(), ends.seen.end(), stopped) &&
           EveryEnd(ends, &pb::Lane::made, waiter.seq());
  }
  return false;
}

bool WentAhead(const Job& job, const pb::Finding& finding, const Patience& patience) {
  const auto& waiters = finding.waiters();
  if (finding.kind() == pb::Finding::MISMATCH) {
    return EveryEnd(job.EndsOf(Channel::Of(finding.channel())), &pb::Lane::finished, finding.seq());
  }
  if (finding.kind() == pb::Finding::UNREACHABLE) {
    const Ends& ends = job.EndsOf(Channel::Of(finding.channel()));
    if (ends.unseen == 0 && !ends.seen.empty()) return true;
  }
  return !waiters.empty() && std::all_of(waiters.begin(), waiters.end(), [&](const auto& waiter) {
    return Released(job, finding, waiter, patience);
  });
}

}  // namespace

Outcome OutcomeOf(const Job& job, const pb::Finding& finding, const Patience& patience) {
  if (WentAhead(job, finding, patience)) return Outcome::kCompleted;
  return SurvivorsRebuilt(job, finding) ? Outcome::kRebuilt : Outcome::kOpen;
}

}  // namespace hangsight
