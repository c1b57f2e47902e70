#pragma once

#include <cstdint>

namespace hangsight {

// Never reused within one watcher.
using LinkId = uint64_t;

// A leader follows itself through this one.
inline constexpr LinkId kSelf = 0;

}  // namespace hangsight
