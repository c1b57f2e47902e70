#pragma once

#include <vector>

#include "fuzz/script.h"

namespace hangsight::fuzz {

// What the ranks of a small simulated job send and write, for each fault of the property test.
std::vector<Script> JournalSeeds();

}  // namespace hangsight::fuzz
