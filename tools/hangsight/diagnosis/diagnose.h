#pragma once

#include <vector>

#include "diagnosis/stalls.h"

namespace hangsight {

// What is wrong with a job at one moment, root causes first. A pure function.
std::vector<pb::Finding> Diagnose(const Job& job, const Patience& patience);

// The same in two steps. In between, history, sites and stacks may be added to the snapshot.
class Diagnosis {
 public:
  Diagnosis(const Job& job, const Patience& patience);

  const Job& job() const { return job_; }
  const Stalls& stalls() const { return stalls_; }

  // The findings, without their divergences and details.
  const std::vector<pb::Finding>& drafts() const { return drafts_; }

  // Whether the snapshot has what the drafts call for, so that another would show no more.
  bool informed() const { return informed_; }
  void set_informed() { informed_ = true; }

  // Uses the drafts up.
  std::vector<pb::Finding> Finish();

 private:
  const Job& job_;
  Stalls stalls_;
  std::vector<pb::Finding> drafts_;
  bool informed_ = false;
};

}  // namespace hangsight
