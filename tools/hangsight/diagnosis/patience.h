#pragma once

#include <algorithm>
#include <optional>

#include "hangsight/clock.h"

namespace hangsight {

// How long an unproven wait lasts before it is reported.
struct Patience {
  explicit Patience(std::optional<Duration> warn_after = std::nullopt)
      : absent(warn_after.value_or(std::chrono::seconds(60))),
        other(warn_after.value_or(std::chrono::seconds(10))) {}

  Duration least() const { return std::min(absent, other); }
  // A rank that is busy in some communicator is nearly always in a wait shorter than this.
  Duration brief() const { return std::min<Duration>(std::chrono::seconds(1), absent / 2); }

  Duration absent;
  Duration other;
};

}  // namespace hangsight
