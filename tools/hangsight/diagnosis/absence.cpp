#include "diagnosis/absence.h"

#include "diagnosis/evidence.h"
#include "diagnosis/leaving.h"
#include "diagnosis/victims.h"

namespace hangsight {
namespace {

// An end that is far behind but still making calls is slow, not absent.
bool Still(const End& end, Duration time) {
  const auto& calls = end.lane->calls();
  return calls.empty() || end.rank().Age(calls.rbegin()->made_ns()) >= time;
}

bool Overdue(const Wait& wait, const Patience& patience) {
  return wait.end.member->running() && wait.age() - wait.staleness() >= patience.absent;
}

std::vector<End> Missing(const Job& job, const Place& place, const std::vector<Wait>& waits,
                         const Patience& patience) {
  const bool all_stopped = std::none_of(
      waits.begin(), waits.end(), [](const Wait& wait) { return wait.end.member->running(); });
  std::vector<End> missing;
  for (const End& end : job.EndsOf(place.first).seen) {
    if (end.lane->made() >= place.second) continue;
    const auto misses = [&](const Wait& wait) {
      if (!wait.end.member->running()) {
        // After a short wait, only a watchdog or the others' leaving too shows it was no crash.
        const bool clear =
            all_stopped || Waited(wait) >= patience.least() || EndedByWatchdog(*wait.end.member);
        return clear && GaveUpOn(wait, waits, end, patience);
      }
      return Overdue(wait, patience) && !end.member->left() && Still(end, patience.absent);
    };
    if (std::any_of(waits.begin(), waits.end(), misses)) missing.push_back(end);
  }
  return missing;
}

bool WaitsItself(const RankView& rank, const Stalls& stalls, const Patience& patience) {
  // A rank that is busy in other communicators is nearly always in some brief wait.
  const Duration brief = std::min<Duration>(std::chrono::seconds(1), patience.absent / 2);
  for (const MemberView* member : rank.members) {
    for (const Wait& wait : stalls.Of(*member)) {
      if (wait.age() - wait.staleness() >= brief) return true;
    }
  }
  return false;
}

}  // namespace

std::vector<pb::Finding> FindAbsences(const Job& job, Stalls& stalls, const Patience& patience) {
  std::vector<pb::Finding> findings;
  for (const auto& [place, waits] : stalls.by_place()) {
    if (stalls.explained(place)) continue;
    std::vector<End> culprits = Missing(job, place, waits, patience);
    std::erase_if(culprits,
                  [&](const End& end) { return WaitsItself(end.rank(), stalls, patience); });
    if (culprits.empty()) continue;
    pb::Finding finding = FindingAt(job, place, pb::Finding::ABSENT);
    for (const End& end : culprits) AddCulprit(finding, end.rank());
    AddWaits(finding, waits);
    AddOrMerge(findings, std::move(finding));
    stalls.Explain(place);
  }
  return findings;
}

std::vector<pb::Finding> FindBlamelessAbsence(const Job& job, const Stalls& stalls,
                                              const Patience& patience) {
  std::vector<pb::Finding> findings;
  for (const auto& [place, waits] : stalls.by_place()) {
    if (stalls.explained(place)) continue;
    const auto stuck_here = [&](const Wait& wait) {
      const int64_t reached = wait.call->reached_ns();
      return Overdue(wait, patience) && wait.rank().Age(reached) >= patience.absent;
    };
    const bool for_unseen =
        job.EndsOf(place.first).unseen > 0 && std::any_of(waits.begin(), waits.end(), stuck_here);
    if (!for_unseen && Missing(job, place, waits, patience).empty()) continue;
    pb::Finding finding = FindingAt(job, place, pb::Finding::ABSENT);
    AddWaits(finding, waits);
    AddOrMerge(findings, std::move(finding));
  }
  return findings;
}

}  // namespace hangsight
