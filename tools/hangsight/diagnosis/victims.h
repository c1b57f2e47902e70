// Tells ranks that left because they were kept waiting from ranks that left first.
#pragma once

#include <set>

#include "diagnosis/patience.h"
#include "diagnosis/stalls.h"

namespace hangsight {

// For a wait whose member has stopped: whether it was stuck on an end that had left before it.
bool LeftBecauseOf(const Job& job, const Wait& wait, const End& leaver);

// For a wait whose member has stopped: whether it gave up on an end that had not come.
bool GaveUpOn(const Wait& wait, const End& other, const Patience& patience);

// Call this when only mismatches have explained stalls.
std::set<const RankView*> FindVictims(const Job& job, const Stalls& stalls,
                                      const Patience& patience);

}  // namespace hangsight
