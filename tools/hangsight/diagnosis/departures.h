#pragma once

#include <vector>

#include "diagnosis/patience.h"
#include "diagnosis/stalls.h"

namespace hangsight {

// Ranks that exited (`gone`) or ended a communicator (`teardown`) while they were needed.
std::vector<pb::Finding> FindDepartures(const Job& job, Stalls& stalls, const Patience& patience);

}  // namespace hangsight
