// The wrappers that dlsym hands out. Unlike our exports, each leads to one copy of NCCL.
#pragma once

#include "shim/nccl_copy.h"

namespace hangsight::shim {

void* BoundWrapper(const NcclCopy& copy, Wrapped function);

// The function that the wrapper at `address` leads to. Any other address is returned as it is.
const void* Unwrapped(const void* address);

}  // namespace hangsight::shim
