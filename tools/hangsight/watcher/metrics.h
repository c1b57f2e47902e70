#pragma once

#include <functional>
#include <list>
#include <map>

#include "model/report.pb.h"
#include "net/loop.h"
#include "watcher/process_log.h"

namespace hangsight {

// Serves HANGSIGHT_METRICS: this node's ranks, and the findings of their jobs, for Prometheus.
class Metrics {
 public:
  using Warn = std::function<void(const std::string&)>;

  // `job` is the launcher's name for it.
  Metrics(Loop& loop, HostPort address, std::string job, std::list<ProcessLog>& logs, Warn warn);

  void OnReport(const pb::Report& report);

 private:
  struct Findings {
    std::map<std::string, int> open;  // By kind.
    int proven = 0;
  };

  void Listen();
  void TryLater(const std::string& problem);
  std::string Page() const;

  Loop& loop_;
  const HostPort address_;
  const std::string job_;
  std::list<ProcessLog>& logs_;
  const Warn warn_;
  int failures_ = 0;
  std::map<uint64_t, Findings> findings_;  // By report.
  Subscription retry_;
  Subscription server_;
};

}  // namespace hangsight
