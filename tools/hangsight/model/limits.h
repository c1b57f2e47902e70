// No job comes near these, and arithmetic on what keeps within them cannot overflow.
#pragma once

#include <cstddef>
#include <cstdint>

namespace hangsight {

inline constexpr uint64_t kMostCalls = uint64_t{1} << 60;
inline constexpr int kMostMembers = 1 << 30;
inline constexpr int64_t kLongestAgeNs = int64_t{1} << 61;

// Whose calls or stacks a report has.
inline constexpr size_t kMostRanksInDetail = 64;
inline constexpr uint64_t kMostCallsInATrack = 256;  // Of one lane.

}  // namespace hangsight
