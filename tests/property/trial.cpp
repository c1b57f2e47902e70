#include "property/trial.h"

#include <sstream>
#include <utility>

#include "property/generator.h"
#include "report/text.h"

namespace hangsight::sim {
namespace {

// How long the watchers get after the job stands still, and after its last rank has left.
constexpr Duration kTimeToReport = kPatience + 2500ms;
constexpr Duration kLastWord = 2s;

// A call gets the time that its bytes take at 100 MB/s, and the largest has 64 x 32 MiB.
constexpr Duration kLongestTransfer = 22s;

std::vector<SentReport> Watch(const Program& program, uint64_t seed, const Truth& truth) {
  Timeline timeline;
  Watchers watchers(program, seed, timeline);
  Cluster cluster(program, seed, timeline, watchers);
  const Instant until = truth.still_at + (truth.alive.empty() ? kLastWord : kTimeToReport);
  timeline.RunUntil(until);
  if (watchers.reports().empty() && !truth.waiting.empty()) {
    timeline.RunUntil(until + kLongestTransfer);
  }
  return watchers.reports();
}

}  // namespace

Trial::Trial(uint64_t seed)
    : seed(seed),
      program(LegalProgram(seed)),
      fault(InjectFault(seed, program)),
      truth(RunToTheEnd(program, fault, seed)),
      reports(Watch(program, seed, truth)),
      verdict(Judge(fault, truth, reports)) {}

std::string Trial::Text(bool with_scripts) const {
  std::ostringstream out;
  out << "== job\n" << LayoutText(program) << (with_scripts ? ScriptsText(program) : "");
  out << "== fault\n" << FaultText(fault, LegalProgram(seed), program);
  out << "== oracle\n" << TruthText(truth);
  std::map<uint64_t, std::string> shown;
  for (const SentReport& sent : reports) {
    for (const pb::Finding& finding : sent.report.findings()) {
      const std::string text = FindingLine(finding) + '\n' + FindingText(finding);
      if (std::exchange(shown[finding.id()], text) == text) continue;
      out << "== at " << sent.at / 1ms << " ms: " << text;
    }
  }
  out << "== verdict\n" << (verdict.breaches.empty() ? "passed\n" : "");
  for (const auto& [rule, detail] : verdict.breaches) out << rule << ": " << detail << '\n';
  return out.str();
}

}  // namespace hangsight::sim
