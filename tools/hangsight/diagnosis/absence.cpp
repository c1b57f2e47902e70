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
  return wait.end.member->running() && wait.lasted() >= patience.absent;
}

// The waits that are long enough to miss anybody, less those that others outdo.
std::vector<const Wait*> LongestWaits(const std::vector<Wait>& waits, const Patience& patience) {
  const auto running = [](const Wait& wait) { return wait.end.member->running(); };
  const bool all_stopped = std::none_of(waits.begin(), waits.end(), running);
  std::optional<Timeouts> timeouts;
  std::vector<const Wait*> longest;
  for (const Wait& wait : waits) {
    if (Overdue(wait, patience)) longest.push_back(&wait);
    if (running(wait)) continue;
    // After a short wait, only a watchdog or the others' leaving too shows it was no crash.
    const bool clear =
        all_stopped || Waited(wait) >= patience.least() || EndedByWatchdog(*wait.end.member);
    if (!timeouts) timeouts.emplace(waits, patience);
    if (clear && timeouts->Struck(wait)) longest.push_back(&wait);
  }
  std::vector<const Wait*> foremost;
  const auto merit = [&](const Wait* wait) {
    return running(*wait) ? Merit{0, -wait->age(), wait->staleness()}
                          : Merit{1, -SinceLeft(*wait->end.member)};
  };
  for (const Wait* const* wait : Foremost(longest, merit)) foremost.push_back(*wait);
  return foremost;
}

std::vector<End> Missing(const Job& job, const Place& place, const std::vector<Wait>& waits,
                         const Patience& patience) {
  const std::vector<const Wait*> longest = LongestWaits(waits, patience);
  std::vector<End> missing;
  if (longest.empty()) return missing;
  for (const End& end : job.EndsOf(place.first).seen) {
    // A stopped process moves no data, even if it has made the call.
    if ((end.rank().stopped() ? end.lane->finished() : end.lane->made()) >= place.second) continue;
    const auto misses = [&](const Wait* wait) {
      if (!wait->end.member->running()) return WasStillAwaited(*wait, end);
      return wait->lasted() - TimeLost(end.rank(), wait->age()) >= patience.absent &&
             !end.member->left() && Still(end, patience.absent);
    };
    if (std::any_of(longest.begin(), longest.end(), misses)) missing.push_back(end);
  }
  return missing;
}

bool AnyOverdue(const std::vector<Wait>& waits, const Patience& patience) {
  return std::any_of(waits.begin(), waits.end(),
                     [&](const Wait& wait) { return Overdue(wait, patience); });
}

// Whether one has long been waiting for ranks that cannot be named: they are not watched, or have
// made the call behind work that is not.
bool HeldUpOutOfSight(const Job& job, const Place& place, const std::vector<Wait>& waits,
                      const Patience& patience) {
  const Ends& ends = job.EndsOf(place.first);
  const auto long_there = [&](const Wait& wait) {
    return Overdue(wait, patience) && wait.rank().Age(wait.call->reached_ns()) >= patience.absent &&
           (ends.unseen > 0 || !IsLate(wait.end, place.second));
  };
  if (std::none_of(waits.begin(), waits.end(), long_there)) return false;
  if (ends.unseen > 0) return job.silent().empty();
  return std::any_of(ends.seen.begin(), ends.seen.end(), [&](const End& end) {
    return PositionOf(end, place.second) == Position::kQueued &&
           end.rank().Age(end.member->data->changed_ns()) >=
               patience.absent + patience.brief() + job.skew();
  });
}

}  // namespace

std::vector<pb::Finding> FindAbsences(const Job& job, Stalls& stalls, const Roots& roots,
                                      const RankSet& held_up, const Patience& patience) {
  const auto excused = [&](const End& end) {
    const RankView& rank = end.rank();
    if (rank.stopped() || roots.free_hosts.contains(&rank)) return false;
    return held_up.contains(rank.number) || !stalls.Lasting(rank, patience).empty();
  };
  std::vector<pb::Finding> findings;
  for (const auto& [place, waits] : stalls.by_place()) {
    // Ranks give up on one operation because of a fault in another.
    if (stalls.wholly_explained(place) ||
        (stalls.explained(place) && !AnyOverdue(waits, patience))) {
      continue;
    }
    std::vector<End> culprits = Missing(job, place, waits, patience);
    std::erase_if(culprits, excused);
    if (culprits.empty()) continue;
    pb::Finding finding = FindingAt(job, place, pb::Finding::ABSENT);
    std::vector<const RankView*> ranks;
    ranks.reserve(culprits.size());
    for (const End& end : culprits) ranks.push_back(&end.rank());
    AddCulprits(finding, ranks);
    AddWaits(finding, waits);
    findings.push_back(std::move(finding));
    stalls.Explain(place);
  }
  return Merged(std::move(findings));
}

std::vector<pb::Finding> FindBlamelessAbsence(const Job& job, const Stalls& stalls,
                                              const Patience& patience) {
  std::vector<pb::Finding> findings;
  for (const auto& [place, waits] : stalls.by_place()) {
    if (stalls.explained(place) || place.first.op == Op::kInit) continue;
    const bool out_of_sight = HeldUpOutOfSight(job, place, waits, patience);
    if (!out_of_sight && Missing(job, place, waits, patience).empty()) continue;
    pb::Finding finding = FindingAt(job, place, pb::Finding::ABSENT);
    AddWaits(finding, waits);
    findings.push_back(std::move(finding));
  }
  return Merged(std::move(findings));
}

}  // namespace hangsight
