#pragma once

#include <string>
#include <vector>

namespace hangsight::shim {

struct WatcherCommand {
  std::vector<std::string> arguments;  // After `hangsight watch`.
  std::vector<std::string> environment;
};

// Starts the executable that is installed beside this library, hands it `listener`, and leaves no
// trace in the host: no child, no SIGCHLD. The calling thread must have all signals blocked.
// Throws std::system_error if it cannot.
void SpawnWatcher(const WatcherCommand& command, int listener);

}  // namespace hangsight::shim
