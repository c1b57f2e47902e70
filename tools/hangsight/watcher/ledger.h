#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>

#include "model/calls.h"
#include "watcher/wire.pb.h"

namespace hangsight {

// The leader's record of running hashes, which finds the calls that ranks disagree on.
class Ledger {
 public:
  struct Conflict {
    pb::Focus calls;  // Some call among these differs.
    bool routine;     // The channel has had several already.
  };

  // A difference that was seen before is the trace of an old mismatch, and no conflict.
  std::optional<Conflict> Record(const pb::Checkpoints& checkpoints, Instant now);

  // Forgets channels that have long been silent, if there are many.
  void Prune(Instant now);

 private:
  struct Page {
    std::map<uint64_t, uint64_t> hash_at;
    std::deque<uint64_t> arrival_order;
    std::set<uint64_t> differences;
    uint64_t last_conflict = 0;
    Instant written_at{};
  };

  std::map<Channel, Page> pages_;
};

// The calls in which to look for a mismatch that showed at `seq`.
pb::Focus CallsUpTo(const pb::ChannelId& channel, uint64_t seq);

}  // namespace hangsight
