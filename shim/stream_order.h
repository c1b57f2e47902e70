#pragma once

#include <cuda.h>

#include <atomic>
#include <map>
#include <mutex>

#include "hangsight/journal.h"

namespace hangsight::shim {

// Which NCCL launches each stream and event comes after. What it does not see, it leaves out, and a
// missing dependency costs only a proof.
class StreamOrder {
 public:
  // A stream or an event. The default streams have one handle for all devices or threads.
  struct Key {
    uintptr_t handle = 0;
    int device = 0;
    uintptr_t thread = 0;

    static Key OfStream(CUstream stream, int device);
    // On the calling thread's current device.
    static Key OfStream(CUstream stream);
    static Key OfEvent(CUevent event) { return {reinterpret_cast<uintptr_t>(event)}; }

    // NOLINTNEXTLINE(modernize-use-nullptr): the check misreads the generated comparison.
    auto operator<=>(const Key&) const = default;
  };

  // Until then there is nothing to follow, and the driver may not be loaded.
  bool has_launches() const { return has_launches_.load(std::memory_order_acquire); }

  journal::Dependencies Of(const Key& key) const;

  void Launched(const Key& stream, uint32_t communicator, uint64_t index);
  void Recorded(const Key& event, const Key& stream);
  void Awaited(const Key& stream, const Key& event);
  void Destroyed(const Key& key);

 private:
  journal::Dependencies Find(const Key& key) const;
  journal::Dependencies& Entry(const Key& key);

  std::atomic<bool> has_launches_ = false;
  mutable std::mutex mutex_;
  uint32_t launches_ = 0;
  std::map<Key, journal::Dependencies> after_;
};

}  // namespace hangsight::shim
