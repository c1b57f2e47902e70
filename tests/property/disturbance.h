// What goes wrong with the watchers and their network. None of it touches the job.
#pragma once

#include "property/program.h"

namespace hangsight::sim {

struct Disturbance {
  enum Kind {
    kPartition,    // No packet passes between `hosts` and the rest.
    kOneWayStall,  // None passes from `hosts` to the rest.
    kLoss,         // Between them, `percent` of the packets are dropped.
    kDelay,        // Between them, a packet takes up to `delay` longer.
    kReset,        // Connections between them are reset.
    kCrash,        // Their watchers are killed.
    kFreeze,       // Their watchers are stopped.
  };

  Kind kind = kPartition;
  Instant from{};
  Instant until{};
  std::set<int> hosts;
  // A crash or freeze strikes whoever leads then instead.
  bool at_leader = false;
  int percent = 0;
  Duration delay{};

  bool Separates(int one, int other) const { return hosts.contains(one) != hosts.contains(other); }
};

// For a job that ends or hangs at `still_at`.
std::vector<Disturbance> RandomDisturbances(uint64_t seed, int hosts, Instant still_at);

// When the last of them ends.
Instant CalmAt(const std::vector<Disturbance>& disturbances);

std::string DisturbanceText(const Disturbance& disturbance);

}  // namespace hangsight::sim
