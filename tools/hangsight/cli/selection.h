// The ranks and communicators that `dump` is asked about. These throw std::runtime_error.
#pragma once

#include <string>
#include <vector>

#include "model/rank_set.h"
#include "model/report.pb.h"

namespace hangsight {

// From lists such as "2" and "0,4-7", which followed `option`.
RankSet ParseNumbers(const std::vector<std::string>& lists, const std::string& option);

struct Selection {
  RankSet ranks;  // Empty for any, as is the next.
  RankSet communicators;

  // Drops the jobs that lack some of them. Fails if all do.
  void KeepJobs(std::vector<pb::Report>& reports) const;

  // Drops the tracks of others. Returns the chosen ranks that have no track.
  RankSet Narrow(pb::Report& report) const;
};

}  // namespace hangsight
