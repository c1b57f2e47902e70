#pragma once

#include <cstdint>

namespace hangsight::shim {

class Shim;

// Where in the program a call comes from, as in journal::Record.
struct Origin {
  uint64_t site = 0;
  int32_t thread = 0;
};

// Of the hook that this thread is in.
Origin CurrentOrigin(Shim& shim);

}  // namespace hangsight::shim
