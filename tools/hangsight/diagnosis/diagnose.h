#pragma once

#include <vector>

#include "diagnosis/patience.h"
#include "model/job.h"

namespace hangsight {

// What is wrong with a job at one moment, root causes first. A pure function.
std::vector<pb::Finding> Diagnose(const Job& job, const Patience& patience);

}  // namespace hangsight
