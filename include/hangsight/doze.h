#pragma once

#include "hangsight/clock.h"

namespace hangsight {

// After this long with nothing to see, the shim and the watcher look less often.
inline constexpr Duration kDozeAfter = std::chrono::seconds(10);

}  // namespace hangsight
