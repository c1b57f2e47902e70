#pragma once

#include <string>

#include "model/report.pb.h"

namespace hangsight {

// One line: who did what, and what follows for the job.
std::string Summary(const pb::Finding& finding);

}  // namespace hangsight
