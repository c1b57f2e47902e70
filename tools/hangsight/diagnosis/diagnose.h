#pragma once

#include <vector>

#include "diagnosis/stalls.h"

namespace hangsight {

// What is wrong with a job at one moment, root causes first. A pure function.
std::vector<pb::Finding> Diagnose(const Job& job, const Patience& patience);

// For a caller that has further use for the job's stalls. None of them is explained yet.
std::vector<pb::Finding> Diagnose(const Job& job, Stalls& stalls, const Patience& patience);

}  // namespace hangsight
