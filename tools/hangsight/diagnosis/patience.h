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

  Duration absent;
  Duration other;
};

}  // namespace hangsight
