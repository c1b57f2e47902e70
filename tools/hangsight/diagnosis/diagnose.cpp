#include "diagnosis/diagnose.h"

#include <utility>

#include "diagnosis/absence.h"
#include "diagnosis/deadlock.h"
#include "diagnosis/departures.h"
#include "diagnosis/details.h"
#include "diagnosis/divergence.h"
#include "diagnosis/first_failure.h"
#include "diagnosis/hardware.h"
#include "diagnosis/init.h"
#include "diagnosis/knock_on.h"
#include "diagnosis/likewise.h"
#include "diagnosis/mismatch.h"

namespace hangsight {
namespace {

std::vector<pb::Finding> Draft(const Job& job, Stalls& stalls, const Patience& patience) {
  std::vector<pb::Finding> findings;
  const auto add = [&](std::vector<pb::Finding> more) {
    more = Folded(std::move(more));
    std::stable_sort(more.begin(), more.end(), [](const pb::Finding& a, const pb::Finding& b) {
      return std::pair(a.completed(), a.waited_ns()) > std::pair(b.completed(), b.waited_ns());
    });
    std::move(more.begin(), more.end(), std::back_inserter(findings));
  };
  // Returns every rank that the findings so far account for.
  const auto add_knock_on_waits = [&] {
    RankSet held_up;
    for (pb::Finding& finding : findings) {
      AddKnockOnWaits(job, stalls, patience, finding);
      held_up.merge(HeldUpBy(finding));
    }
    return held_up;
  };

  // These show in one operation, whatever else its ranks wait for.
  add(FindMismatches(job, stalls));
  add(FindInitContradictions(job, stalls, patience));
  add(FindDepartures(job, stalls, patience));
  add(FindUnreachable(job, stalls, patience));

  const Roots roots = FindRoots(WaitGraph(job, stalls, patience));
  add(FindDeadlocks(job, stalls, roots, patience));
  add(FindStuckGpus(job, stalls, roots, patience));
  add(FindStalledTransport(job, stalls, roots, patience));
  add(FindAbsences(job, stalls, roots, add_knock_on_waits(), patience));
  add(FindInitWaits(job, stalls, add_knock_on_waits(), patience));
  add_knock_on_waits();
  add(FindBlamelessAbsence(job, stalls, patience));

  if (findings.empty()) {
    if (auto first = BlameFirstFailure(job, stalls)) findings.push_back(std::move(*first));
  }
  return findings;
}

}  // namespace

std::vector<pb::Finding> Diagnose(const Job& job, const Patience& patience) {
  return Diagnosis(job, patience).Finish();
}

Diagnosis::Diagnosis(const Job& job, const Patience& patience)
    : job_(job), stalls_(job), drafts_(Draft(job, stalls_, patience)) {}

std::vector<pb::Finding> Diagnosis::Finish() {
  AddDivergences(job_, drafts_);
  for (pb::Finding& finding : drafts_) {
    AddDetails(job_, finding);
    // The history has cleared the first suspects here, and may well do so elsewhere.
    if (finding.has_likewise() && SetOf(Blamed(finding)) != CulpritsOf(finding)) {
      finding.mutable_likewise()->clear_culprits();
    }
  }
  return std::move(drafts_);
}

}  // namespace hangsight
