#pragma once

#include <cstdint>
#include <span>

#include "hangsight/signature.h"

namespace hangsight {

struct FloatScan {
  uint32_t nans = 0;
  uint32_t infinities = 0;
  size_t first_offset = 0;  // In bytes.

  bool bad() const { return nans + infinities > 0; }
};

// Finds what is not finite in the input of a call for which IsSampled holds. -Inf in a max and +Inf
// in a min are how a rank says that it has no value, and do not count.
FloatScan ScanInput(const Signature& call, std::span<const std::byte> bytes);

}  // namespace hangsight
