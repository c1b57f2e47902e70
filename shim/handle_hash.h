#pragma once

#include <cstddef>
#include <cstdint>

namespace hangsight::shim {

// Handles are addresses, whose low bits are alike.
inline size_t HashOfHandle(uintptr_t handle, int bits) {
  constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  return (handle * kGoldenRatio) >> (64 - bits);
}

}  // namespace hangsight::shim
