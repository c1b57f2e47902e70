#pragma once

#include <string>
#include <vector>

#include "model/report.pb.h"

namespace hangsight {

// The first report is the document; any others go in its `other_jobs`.
std::string ReportJson(const std::vector<pb::Report>& reports);

}  // namespace hangsight
