// No job comes near these, and arithmetic on what keeps within them cannot overflow.
#pragma once

#include <cstdint>

namespace hangsight {

inline constexpr uint64_t kMostCalls = uint64_t{1} << 60;
inline constexpr int kMostMembers = 1 << 30;
inline constexpr int64_t kLongestAgeNs = int64_t{1} << 61;

}  // namespace hangsight
