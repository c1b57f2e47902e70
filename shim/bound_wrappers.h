// The wrappers that dlsym hands out. Unlike our exports, each leads to one copy of NCCL.
#pragma once

#include "shim/nccl_copy.h"

namespace hangsight::shim {

void* BoundWrapper(const NcclCopy& copy, Wrapped function);

}  // namespace hangsight::shim
