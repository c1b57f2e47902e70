#pragma once

#include "property/program.h"

namespace hangsight::sim {

// A training job that always finishes, however its ranks interleave.
Program LegalProgram(uint64_t seed);

}  // namespace hangsight::sim
