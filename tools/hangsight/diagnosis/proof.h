// The only place that decides what is proven: that ranks are waiting, and that nothing but the
// application's aborting the communicator could release them.
#pragma once

#include "diagnosis/stalls.h"

namespace hangsight {

enum class Need {
  kNone,      // The wait can end without the leaver, as far as anyone can tell.
  kPossible,  // Worth a report only once it has lasted.
  kLikely,    // It follows from counts that have a blind spot.
  kProven,
};

// Whether a running member's wait needs an end that has left.
Need NeedOf(const Job& job, const Stalls& stalls, const Wait& wait, const End& leaver);

// Whether an operation whose members disagree can no longer complete.
bool ProveMismatch(const Job& job, const Stalls& stalls, const Place& place);

}  // namespace hangsight
