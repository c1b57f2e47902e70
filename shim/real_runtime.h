// Reaches the CUDA runtime that the application loaded.
#pragma once

#include <atomic>

namespace hangsight::shim {

// What a library that imports `name` at `version` would be bound to without us, or null.
void* FindRuntimeFunction(const char* name, const char* version);

inline void* RuntimeFunction(std::atomic<void*>& cached, const char* name, const char* version) {
  void* function = cached.load(std::memory_order_acquire);
  if (function == nullptr) {
    function = FindRuntimeFunction(name, version);
    cached.store(function, std::memory_order_release);
  }
  return function;
}

}  // namespace hangsight::shim
