// What a finding shows besides its verdict: call sites, stacks and last calls.
#pragma once

#include <set>
#include <vector>

#include "model/job.h"

namespace hangsight {

void AddDetails(const Job& job, pb::Finding& finding);

// Carries over what a newer view of the same wait no longer has.
void KeepDetails(const pb::Finding& known, pb::Finding& fresh);

// The processes whose stacks it still lacks, or has had for half of the wait.
std::vector<uint64_t> StacksWanted(const pb::Finding& finding);

std::set<uint64_t> SitesNamedIn(const pb::Finding& finding);

inline constexpr Duration kTimeForStacks = std::chrono::seconds(2);
inline constexpr Duration kTimeForSites = std::chrono::milliseconds(500);

// How long a new finding may be kept back for its history, sites and stacks.
Duration TimeForDetails(const pb::Finding& finding, bool sites_pending);

bool HasPendingSite(const pb::Finding& finding);

}  // namespace hangsight
