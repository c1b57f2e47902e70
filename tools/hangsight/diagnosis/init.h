// Communicators that do not come into being.
#pragma once

#include <vector>

#include "diagnosis/stalls.h"
#include "model/findings.h"

namespace hangsight {

// Members that claim one rank, disagree on the size, or fail over their versions of NCCL.
std::vector<pb::Finding> FindInitContradictions(const Job& job, Stalls& stalls,
                                                const Patience& patience);

// Inits that have lasted. Those that may be waiting for `held_up` ranks are left alone.
std::vector<pb::Finding> FindInitWaits(const Job& job, Stalls& stalls, RankSet held_up,
                                       const Patience& patience);

}  // namespace hangsight
