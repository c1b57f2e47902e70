#pragma once

#include "property/program.h"

namespace hangsight::sim {

// A training job that always finishes, however its ranks interleave.
Program LegalProgram(uint64_t seed);

// Keeps it legal, and makes it last long enough for its watchers to be parted and meet again: all
// ranks idle after the first init, and so do those that stay on. One rank's link may also stall.
void AddDelays(uint64_t seed, Program& program);

}  // namespace hangsight::sim
