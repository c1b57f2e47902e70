#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "watcher/wire.pb.h"

namespace hangsight {

// Says once for each job how much of it is watched, and takes a warning back when the missing ranks
// turn up. Each node remembers this for itself, since those ranks can bring a new leader.
class CoverageNotice {
 public:
  explicit CoverageNotice(bool tell_full) : tell_full_(tell_full) {}

  // Empty if there is nothing new.
  std::string NewsIn(const pb::Coverage& coverage);

 private:
  const bool tell_full_;
  std::map<uint64_t, bool> told_partial_;  // By process.
};

}  // namespace hangsight
