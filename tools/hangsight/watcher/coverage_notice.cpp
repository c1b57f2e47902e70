#include "watcher/coverage_notice.h"

#include <spdlog/fmt/fmt.h>

#include "report/words.h"

namespace hangsight {

std::string CoverageNotice::NewsIn(const pb::Coverage& coverage) {
  const bool partial = coverage.watched() < coverage.size();
  bool told = false;
  bool warned = false;
  for (const uint64_t process : coverage.processes()) {
    const auto earlier = told_partial_.find(process);
    told |= earlier != told_partial_.end();
    warned |= earlier != told_partial_.end() && earlier->second;
  }
  if (!(told ? warned && !partial : coverage.speak() && (partial || tell_full_))) return "";
  for (const uint64_t process : coverage.processes()) told_partial_[process] = partial;
  return fmt::format("hangsight: watching {} of {} on {}{}\n", coverage.watched(),
                     Counted(coverage.size(), "rank"), Counted(coverage.nodes(), "node"),
                     partial ? ". The others lack the preload, or their nodes cannot be reached "
                               "(see HANGSIGHT_ADDR and HANGSIGHT_PORTS)."
                             : "");
}

}  // namespace hangsight
