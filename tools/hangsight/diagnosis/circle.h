// How far an action reaches. A report keeps ranks together that once shared a communicator, but
// those that have parted since, or rebuilt without the stuck ones, are jobs of their own.
#pragma once

#include <vector>

#include "diagnosis/stalls.h"
#include "model/findings.h"

namespace hangsight {

// Live ranks, in the job's order.
using Circle = std::vector<const RankView*>;

// Whether it is in a call, or an init, that has yet to finish.
bool IsHeld(const MemberView& member, const Stalls& stalls);
bool IsWaiting(const RankView& rank, const Stalls& stalls);

// Tells who has ended a communicator in which others still wait, and made no other since.
class Desertions {
 public:
  // Only the waits of the ranks in `among` count, if it is given. It goes by RankView::index.
  Desertions(const Job& job, const Stalls& stalls, const std::vector<bool>* among = nullptr);

  bool By(const RankView& rank) const;

 private:
  std::vector<bool> stalled_;  // By communicator.
};

// The ranks that open communicators link to `waiting`, and deserters with nobody else to work with.
Circle CircleOf(const Job& job, const Stalls& stalls, const RankSet& waiting);

}  // namespace hangsight
