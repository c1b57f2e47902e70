#pragma once

#include <string>
#include <vector>

#include "model/report.pb.h"

namespace hangsight {

// One page that needs nothing else: the files of page/, with the reports' JSON inside.
std::string ReportHtml(const std::vector<pb::Report>& reports);

}  // namespace hangsight
