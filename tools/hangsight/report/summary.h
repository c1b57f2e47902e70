#pragma once

#include <string>

#include "model/report.pb.h"

namespace hangsight {

// One line: who did what, and what follows for the job.
std::string Summary(const pb::Finding& finding);

// "collective #1841" or "transfer #3 from rank 0 to rank 1".
std::string OperationPhrase(const pb::Finding& finding);

}  // namespace hangsight
