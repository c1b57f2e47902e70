// Tells ranks that left because they were kept waiting from ranks that left first.
#pragma once

#include <set>

#include "diagnosis/patience.h"
#include "diagnosis/stalls.h"

namespace hangsight {

// For a wait whose member has stopped: whether it was stuck on an end that had left before it.
bool LeftBecauseOf(const Job& job, const Wait& wait, const End& leaver);

// For a wait whose member has stopped: whether it gave up on an end that had not come.
// `fellows` are all the waits in that operation.
bool GaveUpOn(const Wait& wait, const std::vector<Wait>& fellows, const End& other,
              const Patience& patience);

// Whether a member's teardown looks like its answer to another's failure.
bool ReactedTo(const Job& job, const MemberView& member, const MemberView& failed);

// Call this when only mismatches have explained stalls.
std::set<const RankView*> FindVictims(const Job& job, const Stalls& stalls,
                                      const Patience& patience);

}  // namespace hangsight
