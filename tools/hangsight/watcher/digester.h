#pragma once

#include <list>
#include <optional>
#include <set>

#include "diagnosis/patience.h"
#include "watcher/process_log.h"
#include "watcher/wire.pb.h"

namespace hangsight {

// Boils a node's logs down to what its leader needs while the job is healthy.
class Digester {
 public:
  explicit Digester(Patience patience) : patience_(patience) {}

  // What has changed since the last one, if anything.
  std::optional<pb::Digest> Next(std::list<ProcessLog>& logs, Instant now);

  // For a new leader.
  void StartOver(std::list<ProcessLog>& logs);

 private:
  struct State {
    std::set<uint64_t> waiting;
    std::multiset<uint64_t> left;
    bool overdue = false;
    // Any change in these is worth a look.
    uint64_t departures = 0;
    int largest_ready = 0;
    int largest_settled = 0;
    uint64_t init_faults = 0;
    uint64_t input_looks = 0;
    // A cycle of waits shows only in that nothing moves.
    bool unfinished = false;
    Instant moved_at{};
    size_t stillness = 0;
  };

  void Survey(const ProcessLog& log, const MemberLog& member, Instant now, State& state) const;

  const Patience patience_;
  std::optional<State> told_;
};

}  // namespace hangsight
