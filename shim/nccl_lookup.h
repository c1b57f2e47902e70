// Decides what a lookup of an NCCL function finds.
#pragma once

#include "shim/real_dlsym.h"

namespace hangsight::shim {

// dlsym's arguments, laid out as hooks_dlsym.cpp saves them.
struct Lookup {
  void* handle;
  const char* name;
};

// Returns the function that is to finish the lookup, and may change the arguments that it gets.
Dlsym RouteNcclLookup(Lookup& lookup, const void* caller);

}  // namespace hangsight::shim
