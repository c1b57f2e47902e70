#pragma once

#include <cstdint>

namespace hangsight::shim {

// Whether this thread is in a destructor that dlclose runs.
bool InsideDlclose();

// Counts the calls of dlclose that have returned.
uint64_t Dlcloses();

}  // namespace hangsight::shim
