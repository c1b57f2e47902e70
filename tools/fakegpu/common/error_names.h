// The errors that fakegpu can return. The driver and the runtime give them the same numbers.
#pragma once

#include <cuda.h>

namespace fakegpu {

struct ErrorName {
  int code;
  const char* driver_name;
  const char* runtime_name;
  const char* text;
};

// Null for an unknown code.
const ErrorName* FindErrorName(int code);

}  // namespace fakegpu
