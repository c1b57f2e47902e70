#include <CLI/CLI.hpp>
#include <iostream>

#include "property/tally.h"

namespace hangsight::sim {
namespace {

constexpr uint64_t kReplayEvery = 25;

bool ShowSeed(uint64_t seed, Conditions conditions, bool with_scripts) {
  const Trial trial(seed, conditions);
  std::cout << trial.Text(with_scripts);
  return trial.verdict.breaches.empty();
}

bool TallySeeds(uint64_t first, uint64_t last, Conditions conditions, const std::string& only_fault,
                bool lists) {
  Tally tally;
  for (uint64_t seed = first; seed <= last; ++seed) {
    if (!only_fault.empty() && NameOf(Setup(seed, conditions).fault.kind) != only_fault) continue;
    // Flushed before the trial, so that a crash shows its seed.
    if (lists) std::cout << "seed " << seed << ": " << std::flush;
    Trial trial(seed, conditions);
    if (seed % kReplayEvery == 0 && Trial(seed, conditions).Text(false) != trial.Text(false)) {
      trial.verdict.breaches.emplace("no-replay", "a second run went differently");
    }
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
  bool disturbed = false;
  CLI::App app("Checks hangsight's reports on simulated jobs against what really becomes of them");
  app.add_option("first", first, "The first seed. Given alone, it is shown in full")->required();
  CLI::Option* range = app.add_option("last", last, "The last seed");
  app.add_flag("--disturb", disturbed,
               "Cut and delay the watchers' links, and kill and freeze them");
  app.add_flag("--scripts", with_scripts, "Show every rank's steps too")->excludes(range);
  app.add_flag("--list", lists, "Print a line for each seed")->needs(range);
  app.add_option("--fault", only_fault, "Run only the seeds with this fault")
      ->check(CLI::IsMember(faults))
      ->needs(range);
  CLI11_PARSE(app, argc, argv);
  if (*range && last < first) return app.exit(CLI::ValidationError("last", "is less than first"));

  const Conditions conditions = disturbed ? Conditions::kDisturbed : Conditions::kCalm;
  const bool passed = *range ? TallySeeds(first, last, conditions, only_fault, lists)
                             : ShowSeed(first, conditions, with_scripts);
  return passed ? 0 : 1;
}
