#include "shim/bound_wrappers.h"

#include <utility>

#include "shim/launch.h"
#include "shim/nccl_api.h"

namespace hangsight::shim {
namespace {

template <auto exported>
struct Bound;

template <typename Result, typename... Args, Result (*exported)(Args...)>
struct Bound<exported> {
  template <size_t kSlot>
  static Result Call(Args... args) {
    NcclCopy& copy = *NcclCopy::InSlot(kSlot);
    const CopyScope forward_to(copy);
    const GroupOfCopyScope group(copy);
    return exported(args...);
  }

  template <size_t... kSlots>
  static void* For(size_t slot, std::index_sequence<kSlots...>) {
    return reinterpret_cast<void*>(std::array{&Call<kSlots>...}[slot]);
  }
};

}  // namespace

void* BoundWrapper(const NcclCopy& copy, Wrapped function) {
  switch (function) {
#define CASE(name)    \
  case Wrapped::name: \
    return Bound<&::name>::For(copy.slot(), std::make_index_sequence<NcclCopy::kMost>());
    WRAPPED_NCCL_FUNCTIONS(CASE)
#undef CASE
  }
  return nullptr;
}

const void* Unwrapped(const void* address) {
  for (size_t slot = 0; slot < NcclCopy::kMost; ++slot) {
    const NcclCopy* copy = NcclCopy::InSlot(slot);
    for (size_t index = 0; copy != nullptr && index < kWrappedNames.size(); ++index) {
      const void* target = copy->targets[index].load(std::memory_order_acquire);
      if (target != nullptr && address == BoundWrapper(*copy, Wrapped{index})) return target;
    }
  }
  return address;
}

}  // namespace hangsight::shim
