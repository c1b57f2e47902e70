// The return addresses on the calling thread's stack, innermost first.
#pragma once

#include <cstddef>
#include <span>

namespace hangsight::shim {

// Fills `addresses`, and returns how many there are.
using Unwinder = size_t (*)(std::span<void*> addresses);

// Always there, and ten times slower than libunwind.
size_t UnwindWithLibgcc(std::span<void*> addresses);

// Null if it is missing, or if loading it could disturb the host. It remembers how to unwind each
// address, and is not safe once other code has been loaded there.
Unwinder LoadLibunwind(bool host_is_python);

}  // namespace hangsight::shim
