// What the leader's advisers on time have in common.
#pragma once

#include <algorithm>

#include "watcher/rank_key.h"

namespace hangsight {

// A rank or communicator that is not heard of for this long is forgotten.
inline constexpr Duration kTalliesKept = std::chrono::minutes(30);
inline constexpr size_t kMostTallied = 1 << 18;

// New figures for old advice cost a snapshot, and a save on every node.
inline constexpr Duration kAdviceRefresh = std::chrono::minutes(5);

// A time that a peer has sent, within what sums of them can bear.
inline Duration Believable(int64_t ns) {
  return std::clamp<Duration>(Duration(ns), Duration(0), std::chrono::days(7));
}

inline double SecondsIn(Duration time) {
  return std::chrono::duration<double>(time).count();
}

}  // namespace hangsight
