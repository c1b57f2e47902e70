// What a finding shows besides its verdict: call sites, stacks and last calls.
#pragma once

#include <vector>

#include "model/job.h"

namespace hangsight {

void AddDetails(const Job& job, pb::Finding& finding);

// Carries over what a newer view of the same wait no longer has.
void KeepDetails(const pb::Finding& known, pb::Finding& fresh);

// The processes whose stacks it still lacks, or has had for half of the wait.
std::vector<uint64_t> StacksWanted(const pb::Finding& finding);

bool HasPendingSite(const pb::Finding& finding);

}  // namespace hangsight
