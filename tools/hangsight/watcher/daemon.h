#pragma once

#include "watcher/options.h"

namespace hangsight {

// The life of a watcher process. Returns only if it was not started by a shim.
void RunWatcher(WatcherOptions options);

}  // namespace hangsight
