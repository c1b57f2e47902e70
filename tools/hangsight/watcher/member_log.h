#pragma once

#include <map>

#include "model/calls.h"
#include "watcher/lane_log.h"

namespace hangsight {

using FocusMap = std::map<Channel, std::vector<SeqRange>>;

// What a journal has shown of one communicator.
struct MemberLog {
  // Whether its identity has been read. Its records can come first.
  bool identified() const { return info.serial != 0; }
  Channel ChannelOf(LaneKey lane) const { return Channel::Of(info.key, info.rank, lane); }

  void Apply(const journal::Record& record);

  // Carries the counters below over to the lanes, once the records up to them are applied.
  // `complete` says that none of those is still being written.
  void Reconcile(bool complete, Instant now);

  void Describe(const FocusMap& focus, pb::Member& member) const;

  journal::CommunicatorInfo info;
  journal::GpuProgress gpu;
  uint32_t blind_spots = 0;
  bool holds_captures = false;
  bool in_abort = false;
  uint64_t returned = 0;
  uint64_t marked = 0;
  std::array<uint64_t, kBarrierOps> barriers_returned{};

  uint64_t last_index = 0;
  Instant held_from{};
  Instant held_until{};
  std::map<LaneKey, LaneLog> lanes;
};

}  // namespace hangsight
