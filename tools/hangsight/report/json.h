#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/report.pb.h"

namespace hangsight {

// The first report is the document; any others go in its `other_jobs`. `trigger` is the index of
// the finding that a hook is run for.
std::string ReportJson(const std::vector<pb::Report>& reports,
                       std::optional<int> trigger = std::nullopt);

}  // namespace hangsight
