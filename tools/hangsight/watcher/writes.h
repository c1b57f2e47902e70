#pragma once

#include "model/snapshot.pb.h"

namespace hangsight {

// From /proc alone, since the file system that it writes to may have stalled. Its descendants
// count too: checkpoints are often saved by one.
pb::Writes WritesOf(int pid);

}  // namespace hangsight
