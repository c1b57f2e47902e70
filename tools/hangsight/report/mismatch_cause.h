// The first half of a summary, where ranks made different calls.
#pragma once

#include <string>

#include "model/report.pb.h"

namespace hangsight {

std::string MismatchCause(const pb::Finding& finding);
std::string DivergenceCause(const pb::Finding& finding);

}  // namespace hangsight
