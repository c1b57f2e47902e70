// Asks running watchers for their jobs. Both functions throw std::runtime_error if there are none.
#pragma once

#include <string>
#include <vector>

#include "hangsight/setting_values.h"
#include "model/report.pb.h"

namespace hangsight {

// This user's jobs with a rank on this host.
std::vector<pb::Report> LocalJobs();

// The jobs that meet at a HANGSIGHT_ADDR.
std::vector<pb::Report> RemoteJobs(const HostPort& address, const std::string& token);

}  // namespace hangsight
