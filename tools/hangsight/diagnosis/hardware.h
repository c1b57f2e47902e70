// Long waits that no rank's program explains.
#pragma once

#include <vector>

#include "diagnosis/roots.h"

namespace hangsight {

// Waits for ranks whose watchers have gone silent.
std::vector<pb::Finding> FindUnreachable(const Job& job, Stalls& stalls, const Patience& patience);

// Calls that were made, and that their GPUs do not get to.
std::vector<pb::Finding> FindStuckGpus(const Job& job, Stalls& stalls, const Roots& roots,
                                       const Patience& patience);

// Operations that everyone is in and that do not finish. They give one finding.
std::vector<pb::Finding> FindStalledTransport(const Job& job, Stalls& stalls, const Roots& roots,
                                              const Patience& patience);

}  // namespace hangsight
