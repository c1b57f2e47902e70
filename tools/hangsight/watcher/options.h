#pragma once

#include <string>

namespace hangsight {

// What the shim that starts a watcher tells it on the command line.
struct WatcherOptions {
  std::string socket;
  std::string directory;
  std::string workdir;
  std::string job;  // The launcher's name for it, if any.
};

}  // namespace hangsight
