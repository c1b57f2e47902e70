#pragma once

#include <vector>

#include "diagnosis/stalls.h"

namespace hangsight {

// For each channel, the first mismatch that has completed and the first that has not. After one
// skipped call every later one may differ too, and those say nothing new.
std::vector<pb::Finding> FindMismatches(const Job& job, Stalls& stalls);

}  // namespace hangsight
