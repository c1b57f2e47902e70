// Reaches the NCCL that the application loaded.
#pragma once

#include <atomic>

#include "shim/nccl_api.h"

namespace hangsight::shim {

// Null, after one warning, if no loaded library has it.
void* FindRealFunction(const char* name);

template <auto wrapper>
decltype(wrapper) RealFunction(const char* name) {
  static std::atomic<void*> cached;
  void* function = cached.load(std::memory_order_acquire);
  if (function == nullptr) {
    function = FindRealFunction(name);
    cached.store(function, std::memory_order_release);
  }
  return reinterpret_cast<decltype(wrapper)>(function);
}

template <auto wrapper, typename... Args>
ncclResult_t CallReal(const char* name, Args... args) {
  const auto function = RealFunction<wrapper>(name);
  return function != nullptr ? function(args...) : ncclInvalidUsage;
}

// NCCL's own account of its latest error.
const char* RealLastError();

}  // namespace hangsight::shim

#define REAL(function, ...) \
  ::hangsight::shim::CallReal<&::function>(#function __VA_OPT__(, ) __VA_ARGS__)

// For functions that we call but do not wrap: taking their address would link us to NCCL.
#define REAL_UNWRAPPED(function) \
  reinterpret_cast<decltype(&::function)>(::hangsight::shim::FindRealFunction(#function))
