#pragma once

#include <array>

#include "property/trial.h"

namespace hangsight::sim {

// Sums up many trials: how well each fault was diagnosed, and which seeds broke which rule.
class Tally {
 public:
  void Add(const Trial& trial);

  bool passed() const { return failures_.empty(); }
  std::string Text() const;

 private:
  struct Row {
    int jobs = 0;
    int hung = 0;
    int doomed = 0;
    int reported = 0;
    int named = 0;
    int proven = 0;
    int single = 0;
  };

  // Trials that broke one rule with one kind of fault.
  struct Failures {
    int count = 0;
    std::multimap<int, uint64_t> smallest;  // Seeds, by the size of their jobs.
  };

  std::pair<Duration, uint64_t> slowest_election_;  // With its seed.
  int hung_with_loss_ = 0;
  int stranded_ = 0;
  int proven_too_soon_ = 0;
  std::array<Row, Fault::kKinds> rows_;
  std::map<std::pair<std::string, Fault::Kind>, Failures> failures_;
};

}  // namespace hangsight::sim
