#pragma once

#include <vector>

#include "diagnosis/patience.h"
#include "diagnosis/roots.h"
#include "model/rank_set.h"

namespace hangsight {

// Long waits for live ranks that are not waiting for anyone themselves, nor among the `held_up`.
std::vector<pb::Finding> FindAbsences(const Job& job, Stalls& stalls, const Roots& roots,
                                      const RankSet& held_up, const Patience& patience);

// The long waits that remain: those for ranks that wait elsewhere or are not watched. They give one
// finding, which blames nobody.
std::vector<pb::Finding> FindBlamelessAbsence(const Job& job, const Stalls& stalls,
                                              const Patience& patience);

}  // namespace hangsight
