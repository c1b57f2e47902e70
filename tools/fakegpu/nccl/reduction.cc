#include "nccl/reduction.h"

#include <cmath>
#include <cstring>
#include <type_traits>

#include "nccl/call.h"

namespace fakegpu::nccl {
namespace {

// Elements are stored as Stored and combined as Wide.
template <typename Stored, typename Wide = Stored>
struct Element {
  static constexpr size_t kSize = sizeof(Stored);

  static Wide Load(const char* source) {
    Stored value;
    std::memcpy(static_cast<void*>(&value), source, kSize);
    return static_cast<Wide>(value);
  }

  static void Store(Wide wide, char* target) {
    const auto value = static_cast<Stored>(wide);
    std::memcpy(target, &value, kSize);
  }
};

template <typename Visitor>
auto WithElement(ncclDataType_t type, Visitor visit) {
  switch (type) {
    case ncclInt8:
      return visit(Element<int8_t>());
    case ncclUint8:
      return visit(Element<uint8_t>());
    case ncclInt32:
      return visit(Element<int32_t>());
    case ncclUint32:
      return visit(Element<uint32_t>());
    case ncclInt64:
      return visit(Element<int64_t>());
    case ncclUint64:
      return visit(Element<uint64_t>());
    case ncclFloat16:
      return visit(Element<__half, float>());
    case ncclFloat32:
      return visit(Element<float>());
    case ncclFloat64:
      return visit(Element<double>());
    case ncclBfloat16:
      return visit(Element<__nv_bfloat16, float>());
    case ncclFloat8e4m3:
      return visit(Element<__nv_fp8_e4m3, float>());
    case ncclFloat8e5m2:
      return visit(Element<__nv_fp8_e5m2, float>());
    default:
      throw Failure{ncclInvalidArgument, "invalid datatype " + std::to_string(type)};
  }
}

template <typename T>
T Apply(ncclRedOp_t op, T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    if (op == ncclMax) return std::max(a, b);
    if (op == ncclMin) return std::min(a, b);
    const uint64_t x = static_cast<std::make_unsigned_t<T>>(a);  // So that overflow wraps.
    const uint64_t y = static_cast<std::make_unsigned_t<T>>(b);
    return static_cast<T>(op == ncclProd ? x * y : x + y);
  } else {
    if (op == ncclMax) return std::fmax(a, b);
    if (op == ncclMin) return std::fmin(a, b);
    return op == ncclProd ? a * b : a + b;
  }
}

}  // namespace

size_t TypeSize(ncclDataType_t type) {
  return WithElement(type, [](auto element) { return element.kSize; });
}

void Reduce(ncclDataType_t type, ncclRedOp_t op, const std::vector<const char*>& inputs,
            std::span<char> output) {
  WithElement(type, [&](auto element) {
    for (size_t offset = 0; offset < output.size(); offset += element.kSize) {
      auto value = element.Load(inputs[0] + offset);
      for (size_t i = 1; i < inputs.size(); ++i) {
        value = Apply(op, value, element.Load(inputs[i] + offset));
      }
      if (op == ncclAvg) value /= static_cast<int>(inputs.size());
      element.Store(value, &output[offset]);
    }
  });
}

void Scale(ncclDataType_t type, const char* scalar, std::span<char> values) {
  WithElement(type, [&](auto element) {
    const auto factor = element.Load(scalar);
    for (size_t offset = 0; offset < values.size(); offset += element.kSize) {
      element.Store(Apply(ncclProd, element.Load(&values[offset]), factor), &values[offset]);
    }
  });
}

}  // namespace fakegpu::nccl
