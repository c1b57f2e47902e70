#include <CLI/CLI.hpp>
#include <iostream>

#include "property/generator.h"
#include "property/tally.h"

namespace hangsight::sim {
namespace {

bool ShowSeed(uint64_t seed, bool with_scripts) {
  const Trial trial(seed);
  std::cout << trial.Text(with_scripts);
  return trial.verdict.breaches.empty();
}

Fault::Kind FaultOf(uint64_t seed) {
  Program program = LegalProgram(seed);
  return InjectFault(seed, program).kind;
}

bool TallySeeds(uint64_t first, uint64_t last, const std::string& only_fault, bool lists) {
  Tally tally;
  for (uint64_t seed = first; seed <= last; ++seed) {
    if (!only_fault.empty() && NameOf(FaultOf(seed)) != only_fault) continue;
    // Flushed before the trial, so that a crash shows its seed.
    if (lists) std::cout << "seed " << seed << ": " << std::flush;
    const Trial trial(seed);
    tally.Add(trial);
    if (!lists) continue;
    std::cout << trial.program.size() << " ranks, " << NameOf(trial.fault.kind);
    for (const auto& [rule, detail] : trial.verdict.breaches) {
      std::cout << "; " << rule << ": " << detail;
    }
    std::cout << '\n';
  }
  std::cout << tally.Text();
  return tally.passed();
}

}  // namespace
}  // namespace hangsight::sim

int main(int argc, char** argv) {
  using namespace hangsight::sim;
  std::vector<std::string> faults;
  faults.reserve(Fault::kKinds);
  for (int kind = 0; kind < Fault::kKinds; ++kind) {
    faults.emplace_back(NameOf(static_cast<Fault::Kind>(kind)));
  }

  uint32_t first = 0;
  uint32_t last = 0;
  std::string only_fault;
  bool with_scripts = false;
  bool lists = false;
  CLI::App app("Checks hangsight's reports on simulated jobs against what really becomes of them");
  app.add_option("first", first, "The first seed. Given alone, it is shown in full")->required();
  CLI::Option* range = app.add_option("last", last, "The last seed");
  app.add_flag("--scripts", with_scripts, "Show every rank's steps too")->excludes(range);
  app.add_flag("--list", lists, "Print a line for each seed")->needs(range);
  app.add_option("--fault", only_fault, "Run only the seeds with this fault")
      ->check(CLI::IsMember(faults))
      ->needs(range);
  CLI11_PARSE(app, argc, argv);
  if (*range && last < first) return app.exit(CLI::ValidationError("last", "is less than first"));

  const bool passed =
      *range ? TallySeeds(first, last, only_fault, lists) : ShowSeed(first, with_scripts);
  return passed ? 0 : 1;
}
