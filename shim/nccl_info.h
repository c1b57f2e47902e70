#pragma once

#include "hangsight/journal.h"

namespace hangsight::shim {

// The loaded NCCL's version and path, and the variables that tune it and its network.
journal::NcclInfo ReadNcclInfo();

}  // namespace hangsight::shim
