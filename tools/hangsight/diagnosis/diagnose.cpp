#include "diagnosis/diagnose.h"

#include <utility>

#include "diagnosis/absence.h"
#include "diagnosis/departures.h"
#include "diagnosis/mismatch.h"
#include "model/findings.h"

namespace hangsight {
namespace {

// Ranks that wait for a rank that this finding holds up are its victims too, at any remove.
void AddKnockOnWaits(const Job& job, Stalls& stalls, pb::Finding& finding) {
  if (finding.waiting().empty()) return;
  RankSet waiting = SetOf(finding.waiting());
  RankSet held_up = CulpritsOf(finding);
  held_up.merge(SetOf(finding.waiting()));
  held_up.merge(SetOf(finding.victims()));
  for (bool grew = true; std::exchange(grew, false);) {
    for (const auto& [place, waits] : stalls.by_place()) {
      if (stalls.explained(place)) continue;
      const uint64_t seq = place.second;
      const std::vector<End>& ends = job.EndsOf(place.first).seen;
      const auto blocks = [&](const End& end) {
        const uint64_t done = end.member->running() ? end.lane->made() : end.lane->finished();
        return done < seq && held_up.contains(end.rank().number);
      };
      if (std::none_of(ends.begin(), ends.end(), blocks)) continue;
      stalls.Explain(place);
      for (const Wait& wait : waits) {
        if (!wait.end.member->running()) continue;
        waiting.insert(wait.rank().number);
        grew |= held_up.insert(wait.rank().number).second;
      }
    }
  }
  AddRanks(*finding.mutable_waiting(), waiting);
}

}  // namespace

std::vector<pb::Finding> Diagnose(const Job& job, const Patience& patience) {
  Stalls stalls(job);
  std::vector<pb::Finding> findings;
  const auto add = [&](std::vector<pb::Finding> more) {
    std::stable_sort(more.begin(), more.end(), [](const pb::Finding& a, const pb::Finding& b) {
      return std::pair(a.completed(), a.waited_ns()) > std::pair(b.completed(), b.waited_ns());
    });
    findings.insert(findings.end(), more.begin(), more.end());
  };
  const auto add_knock_on_waits = [&] {
    for (pb::Finding& finding : findings) AddKnockOnWaits(job, stalls, finding);
  };
  add(FindMismatches(job, stalls));
  add(FindDepartures(job, stalls, patience));
  add_knock_on_waits();
  add(FindAbsences(job, stalls, patience));
  add_knock_on_waits();
  add(FindBlamelessAbsence(job, stalls, patience));
  return findings;
}

}  // namespace hangsight
