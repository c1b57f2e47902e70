#pragma once

#include <vector>

#include "diagnosis/roots.h"

namespace hangsight {

// Ranks that wait for each other: at once if that is proven, and otherwise after the wait.
std::vector<pb::Finding> FindDeadlocks(const Job& job, Stalls& stalls, const Roots& roots,
                                       const Patience& patience);

}  // namespace hangsight
