#include "property/cycles.h"

#include <unordered_set>

namespace hangsight::sim {
namespace {

using Works = std::vector<const Work*>;

class WaitGraph {
 public:
  explicit WaitGraph(Cluster& cluster) : cluster_(cluster) {
    for (const Work& work : cluster.work()) {
      if (IsRunningCall(work) && cluster.alive(work.rank)) running_[work.rank].push_back(&work);
    }
  }

  // Only a running call waits for another rank, so a cycle has one of each rank in it.
  Ranks RanksInCycles() const {
    Ranks ranks;
    for (const auto& [rank, calls] : running_) {
      for (const Work* call : calls) {
        if (AwaitsItself(*call)) ranks.insert(rank);
      }
    }
    return ranks;
  }

 private:
  static bool IsRunningCall(const Work& work) {
    return !work.operations.empty() && work.started_at && !work.done_at;
  }

  // Every counterpart counts, even one that a small transfer can do without: from outside, nothing
  // tells which part of an unfinished launch holds it up.
  Works CounterpartsAwaitedBy(const Work& call) const {
    Works awaited;
    for (const Operation* operation : call.operations) {
      for (const Need& need : cluster_.matching().Counterparts(*operation)) {
        if (!cluster_.alive(need.queue->rank)) continue;
        const Operation* other = need.operation();
        if (other == nullptr) {
          awaited.push_back(cluster_.blocked_in(need.queue->rank));
        } else if (!other->work->started_at) {
          awaited.push_back(other->work);
        }
      }
    }
    return awaited;
  }

  Works AwaitedBy(const Work& work) const {
    if (IsRunningCall(work)) return CounterpartsAwaitedBy(work);
    return {work.after.begin(), work.after.end()};
  }

  bool AwaitsItself(const Work& start) const {
    std::unordered_set<const Work*> seen;
    for (Works next = {&start}; !next.empty();) {
      const Work* work = next.back();
      next.pop_back();
      for (const Work* awaited : AwaitedBy(*work)) {
        if (awaited == &start) return true;
        if (!awaited->done_at && seen.insert(awaited).second) next.push_back(awaited);
      }
    }
    return false;
  }

  Cluster& cluster_;
  std::map<int, Works> running_;
};

}  // namespace

Ranks RanksInCycles(Cluster& cluster) {
  return WaitGraph(cluster).RanksInCycles();
}

}  // namespace hangsight::sim
