// Which ranks of a job that stands still wait, through others, for themselves.
#pragma once

#include "property/cluster.h"

namespace hangsight::sim {

Ranks RanksInCycles(Cluster& cluster);

}  // namespace hangsight::sim
