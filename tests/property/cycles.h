// Which ranks of a job that stands still wait, through others, for themselves.
#pragma once

#include "property/cluster.h"

namespace hangsight::sim {

// Whatever holds up a rank in `unseen` is taken to wait for all of that rank's running calls.
Ranks RanksInCycles(Cluster& cluster, const Ranks& unseen);

}  // namespace hangsight::sim
