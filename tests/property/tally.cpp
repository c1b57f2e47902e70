#include "property/tally.h"

#include <spdlog/fmt/fmt.h>

namespace hangsight::sim {
namespace {

constexpr size_t kSeedsShown = 5;

// Rounded down, so that 100% means all.
std::string Share(int part, int whole) {
  return whole == 0 ? "-" : std::to_string(100 * part / whole) + '%';
}

}  // namespace

void Tally::Add(const Trial& trial) {
  Row& row = rows_.at(trial.fault.kind);
  ++row.jobs;
  row.hung += !trial.truth.waiting.empty();
  row.doomed += !trial.truth.doomed.empty();
  row.reported += trial.verdict.findings > 0;
  row.named += trial.verdict.guilty_named;
  row.proven += trial.verdict.proven && !trial.truth.doomed.empty();
  row.single += trial.verdict.findings == 1;
  hung_with_loss_ += !trial.truth.waiting.empty() && !trial.seen.lost.empty();
  stranded_ += trial.seen.stranded;
  proven_too_soon_ += trial.verdict.proven_too_soon;
  slowest_election_ = std::max(slowest_election_, {trial.seen.slowest_election, trial.seed});
  for (const auto& [rule, detail] : trial.verdict.breaches) {
    Failures& failures = failures_[{rule, trial.fault.kind}];
    ++failures.count;
    failures.smallest.emplace(trial.program.size(), trial.seed);
    if (failures.smallest.size() > kSeedsShown) failures.smallest.erase(--failures.smallest.end());
  }
}

std::string Tally::Text() const {
  constexpr std::string_view kRow = "{:15}{:>7}{:>7}{:>8}{:>10}{:>8}{:>8}{:>8}\n";
  std::string text =
      fmt::format(kRow, "fault", "jobs", "hung", "doomed", "reported", "named", "single", "proven");
  for (int kind = 0; kind < Fault::kKinds; ++kind) {
    const Row& row = rows_.at(kind);
    text += fmt::format(kRow, NameOf(static_cast<Fault::Kind>(kind)), row.jobs, row.hung,
                        row.doomed, row.reported, Share(row.named, row.reported),
                        Share(row.single, row.reported), Share(row.proven, row.doomed));
  }
  text += "named and single are shares of the reported jobs, and proven of the doomed.\n";
  text += fmt::format("longest time without a common leader: {} ms, with seed {}\n",
                      slowest_election_.first / 1ms, slowest_election_.second);
  text += fmt::format("hung jobs in which a rank's evidence was lost: {}\n", hung_with_loss_);
  text += fmt::format("jobs whose watchers had no address to meet at: {}\n", stranded_);
  text +=
      fmt::format("mismatches proven during a stall, and then completed: {}\n", proven_too_soon_);
  for (const auto& [key, failures] : failures_) {
    text += fmt::format("FAILED {:16}{:15}{:5}, smallest seeds:", key.first, NameOf(key.second),
                        failures.count);
    for (const auto& [size, seed] : failures.smallest) text += ' ' + std::to_string(seed);
    text += '\n';
  }
  return text;
}

}  // namespace hangsight::sim
