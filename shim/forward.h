// How an exported wrapper passes its call on.
#pragma once

#include <optional>

#include "shim/launch.h"
#include "shim/real_nccl.h"

namespace hangsight::shim {

// Sends a linked call to the copy of NCCL that its caller links, where there are several.
class CallerScope {
 public:
  explicit CallerScope(const void* caller) {
    if (thread_state.inside_hook || CopyScope::Current() != nullptr) return;
    if (NcclCopy* copy = OtherCopyLinkedBy(caller)) {
      forward_to_.emplace(*copy);
      group_.emplace(*copy);
    }
  }

 private:
  std::optional<CopyScope> forward_to_;
  std::optional<GroupOfCopyScope> group_;
};

}  // namespace hangsight::shim

// A callable that forwards the call. It must be made in the exported function itself, and used
// within the same statement.
#define FORWARD(function, ...)                                                     \
  (::hangsight::shim::CallerScope(__builtin_return_address(0)),                    \
   [&, caller = __builtin_return_address(0)] {                                     \
     return ::hangsight::shim::CallReal<decltype(::function)>(                     \
         ::hangsight::shim::Wrapped::function, caller __VA_OPT__(, ) __VA_ARGS__); \
   })
