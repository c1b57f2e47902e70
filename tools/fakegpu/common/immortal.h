#pragma once

namespace fakegpu {

// The process-wide instance of T. It is never destroyed, because stream and network threads may
// still be running, or hanging, while the process exits.
template <typename T>
T& Immortal() {
  static T* const instance = new T;
  return *instance;
}

}  // namespace fakegpu
