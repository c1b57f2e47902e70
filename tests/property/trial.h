#pragma once

#include "property/judge.h"

namespace hangsight::sim {

// All that one seed gives.
struct Trial {
  explicit Trial(uint64_t seed);

  // The job, the fault, the truth, each finding whenever it changed, and the verdict.
  std::string Text(bool with_scripts) const;

  uint64_t seed;
  Program program;
  Fault fault;
  Truth truth;
  std::vector<SentReport> reports;
  Verdict verdict;
};

}  // namespace hangsight::sim
