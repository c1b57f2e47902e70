#pragma once

#include <cstdint>
#include <optional>

#include "stacks/process_memory.h"

namespace hangsight {

inline constexpr uint64_t kUnknownCallee = 0;

// The function that the x86-64 call before that address went to, or kUnknownCallee if it went
// through a pointer. Nothing if no call ends there.
std::optional<uint64_t> CalleeBefore(uint64_t return_address, const ProcessMemory& memory);

}  // namespace hangsight
