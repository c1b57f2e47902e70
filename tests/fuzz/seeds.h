#pragma once

#include <map>
#include <string>
#include <vector>

namespace hangsight::fuzz {

// By target. Aborts if they no longer get as far as they should, as after a change of protocol.
std::map<std::string, std::vector<std::string>> MakeSeeds();

}  // namespace hangsight::fuzz
