#include "watcher/float_scan.h"

#include <cstring>

#include "hangsight/samples.h"

namespace hangsight {
namespace {

// As in ncclRedOp_t.
constexpr uint8_t kMaxReduction = 2;
constexpr uint8_t kMinReduction = 3;

template <typename Bits>
FloatScan ScanBits(std::span<const std::byte> bytes, Bits infinity, uint8_t reduction) {
  constexpr Bits kSign = Bits{1} << (8 * sizeof(Bits) - 1);
  FloatScan scan;
  for (size_t at = 0; at + sizeof(Bits) <= bytes.size(); at += sizeof(Bits)) {
    Bits bits = 0;
    std::memcpy(&bits, &bytes[at], sizeof bits);
    if ((bits & infinity) != infinity) continue;
    const bool is_nan = (bits & ~kSign) != infinity;
    if (!is_nan && reduction == ((bits & kSign) != 0 ? kMaxReduction : kMinReduction)) continue;
    if (!scan.bad()) scan.first_offset = at;
    ++(is_nan ? scan.nans : scan.infinities);
  }
  return scan;
}

}  // namespace

FloatScan ScanInput(const Signature& call, std::span<const std::byte> bytes) {
  switch (call.dtype) {
    case journal::kFloat16:
      return ScanBits<uint16_t>(bytes, 0x7C00, call.reduction);
    case journal::kBfloat16:
      return ScanBits<uint16_t>(bytes, 0x7F80, call.reduction);
    case journal::kFloat32:
      return ScanBits<uint32_t>(bytes, 0x7F80'0000, call.reduction);
    default:
      return ScanBits<uint64_t>(bytes, 0x7FF0'0000'0000'0000, call.reduction);
  }
}

}  // namespace hangsight
