#pragma once

#include <string>

#include "model/report.pb.h"

namespace hangsight {

// The first half of a summary: who did what, and where in the program.
std::string Cause(const pb::Finding& finding);

}  // namespace hangsight
