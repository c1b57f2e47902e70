#pragma once

#include <optional>
#include <unordered_map>

#include "diagnosis/circle.h"

namespace hangsight {

// Signs of life in a job that seems to hang, from one snapshot to the next.
class LifeSigns {
 public:
  void Update(const Job& job, const Stalls& stalls, Instant now);

  // When it last finished a call, or aborted or made a communicator, or else was first seen.
  Instant moved_at(const RankView& rank) const { return Of(rank).moved_at; }

  // When it was last seen writing what may be a checkpoint.
  Instant wrote_at(const RankView& rank) const { return Of(rank).wrote_at; }

 private:
  struct Signs {
    uint64_t progress = 0;
    Instant moved_at{};
    std::optional<pb::Writes> writes;  // What has been accounted for.
    Instant wrote_at{};
  };

  const Signs& Of(const RankView& rank) const { return by_process_.at(rank.process->id()); }

  std::unordered_map<uint64_t, Signs> by_process_;
};

}  // namespace hangsight
