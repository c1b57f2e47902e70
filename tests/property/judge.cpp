#include "property/judge.h"

namespace hangsight::sim {
namespace {

using pb::Finding;

// How long a report may take to catch up with the job.
constexpr Duration kCatchUp = 1s;

// A healthy wait any longer would make a warning fair.
constexpr Duration kLongestHealthyWait = kPatience - 500ms;

bool BlamesDivergence(const Finding& finding) {
  return !finding.divergence().culprits().empty();
}

Ranks ShownCulprits(const Finding& finding) {
  Ranks ranks;
  for (const pb::Rank& rank :
       BlamesDivergence(finding) ? finding.divergence().culprits() : finding.culprits()) {
    ranks.insert(rank.number());
  }
  return ranks;
}

// A job that finishes with two of its calls in another order is one more legal job.
bool IsHealthy(const Fault& fault, const Truth& truth) {
  const bool swap =
      fault.kind == Fault::kSwapCommunicators || fault.kind == Fault::kSwapSendAndReceive;
  return fault.kind == Fault::kNone || (swap && truth.alive.empty());
}

// One rank's added call can leave the very evidence that another's missing call would. That is so
// between two ranks, and among more while no earlier call differs and most could still come. The
// rank that did not come may then be named for that, but not as the one that diverged or differed.
bool SeemsToHaveMissedACall(int rank, const Finding& finding, Instant at, const Fault& fault,
                            const Truth& truth) {
  const std::vector<int>& ranks = fault.participants;
  const bool did_not_come = finding.kind() == Finding::GONE ||
                            finding.kind() == Finding::TEARDOWN ||
                            finding.kind() == Finding::ABSENT;
  return did_not_come && std::find(ranks.begin(), ranks.end(), rank) != ranks.end() &&
         (ranks.size() == 2 || (fault.only_lengthens && at - kCatchUp < truth.outvoted_at));
}

bool MayBeNamed(int rank, const Finding& finding, Instant at, const Fault& fault,
                const Truth& truth) {
  if (BlamesDivergence(finding)) return rank == fault.rank;
  if (finding.kind() == Finding::DEADLOCK) return truth.in_cycle.contains(rank);
  return rank == fault.rank || SeemsToHaveMissedACall(rank, finding, at, fault, truth);
}

// Whether it says that a rank cannot recover, which then runs to the end of its script.
bool CallsAFinisherStuck(const Finding& finding, const Fault& fault, const Truth& truth) {
  // These leave with calls unfinished.
  const bool gives_up = fault.kind == Fault::kKill || fault.kind == Fault::kExit ||
                        fault.kind == Fault::kDestroy || fault.kind == Fault::kAbort;
  return std::any_of(finding.waiting().begin(), finding.waiting().end(), [&](int rank) {
    return !truth.doomed.contains(rank) && !(gives_up && rank == fault.rank);
  });
}

void JudgeFinding(const Finding& finding, Instant at, const Fault& fault, const Truth& truth,
                  Verdict& verdict) {
  const auto breach = [&](const std::string& rule) {
    verdict.breaches.emplace(rule,
                             FindingLine(finding) + " at " + std::to_string(at / 1ms) + " ms");
  };
  if (IsHealthy(fault, truth)) return breach("false-alarm");
  if (finding.proven() && truth.doomed.empty()) {
    breach("false-proof");
  } else if (finding.proven() && CallsAFinisherStuck(finding, fault, truth)) {
    breach("not-stuck");
  }
  for (const int rank : ShownCulprits(finding)) {
    if (!MayBeNamed(rank, finding, at, fault, truth)) breach("innocent");
  }
}

// No simulated rank aborts to get out of a hang, so a proven wait that ends was never one.
void JudgeWithdrawals(const std::vector<SentReport>& reports, Verdict& verdict) {
  std::set<uint64_t> proven;
  for (const SentReport& sent : reports) {
    for (const Finding& finding : sent.report.findings()) {
      if (finding.proven()) proven.insert(finding.id());
      if (proven.contains(finding.id()) && (finding.resolved() || finding.completed())) {
        verdict.breaches.emplace("proof-withdrawn", FindingLine(finding));
      }
    }
  }
}

void JudgeEnding(const std::vector<SentReport>& reports, const Fault& fault, const Truth& truth,
                 Verdict& verdict) {
  std::map<uint64_t, const pb::Report*> latest;
  for (const SentReport& sent : reports) latest[sent.report.id()] = &sent.report;
  const Finding* unresolved = nullptr;
  for (const auto& [id, report] : latest) {
    for (const Finding& finding : report->findings()) {
      ++verdict.findings;
      verdict.guilty_named |= ShownCulprits(finding).contains(fault.rank);
      verdict.proven |= finding.proven();
      if (!finding.resolved()) unresolved = &finding;
    }
  }
  if (unresolved == nullptr && !truth.waiting.empty()) {
    verdict.breaches.emplace("missed-hang", "ranks " + RanksText(truth.waiting) + " wait");
  } else if (unresolved == nullptr && truth.calls_differ) {
    verdict.breaches.emplace("missed-mismatch", "paired calls differ");
  } else if (unresolved != nullptr && truth.waiting.empty() && !truth.calls_differ) {
    verdict.breaches.emplace("never-resolved", FindingLine(*unresolved));
  }
}

}  // namespace

Verdict Judge(const Fault& fault, const Truth& truth, const std::vector<SentReport>& reports) {
  Verdict verdict;
  if (IsHealthy(fault, truth) &&
      (!truth.alive.empty() || truth.calls_differ || truth.longest_wait > kLongestHealthyWait)) {
    verdict.breaches.emplace("bad-generator", "a job with no fault is not healthy");
  }
  for (const SentReport& sent : reports) {
    for (const Finding& finding : sent.report.findings()) {
      JudgeFinding(finding, sent.at, fault, truth, verdict);
    }
  }
  JudgeWithdrawals(reports, verdict);
  JudgeEnding(reports, fault, truth, verdict);
  return verdict;
}

std::string FindingLine(const Finding& finding) {
  return Finding::Kind_Name(finding.kind()) + (finding.has_divergence() ? " as diverged" : "") +
         (finding.proven() ? ", proven" : "") + (finding.resolved() ? ", resolved" : "") +
         ", culprits " + RanksText(ShownCulprits(finding)) + ", waiting " +
         RanksText({finding.waiting().begin(), finding.waiting().end()});
}

}  // namespace hangsight::sim
