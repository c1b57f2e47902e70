#pragma once

namespace hangsight::shim {

// Whether this thread is in a destructor that dlclose runs.
bool InsideDlclose();

}  // namespace hangsight::shim
