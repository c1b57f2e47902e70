#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace hangsight::shim {

// From the hash of a stack as it lies in memory to its site's id. It has no lock, and may forget.
class SiteCache {
 public:
  // Zero if it is not there.
  uint64_t Find(uint64_t key) const {
    for (const Entry& entry : sets_[key % kSets]) {
      const uint64_t id = entry.id.load(std::memory_order_relaxed);
      if ((entry.check.load(std::memory_order_relaxed) ^ id) == key) return id;
    }
    return 0;
  }

  void Add(uint64_t key, uint64_t id) {
    Set& set = sets_[key % kSets];
    Entry* chosen = &set[added_.fetch_add(1, std::memory_order_relaxed) % set.size()];
    for (Entry& entry : set) {
      if (entry.id.load(std::memory_order_relaxed) == 0) chosen = &entry;
    }
    chosen->id.store(id, std::memory_order_relaxed);
    chosen->check.store(key ^ id, std::memory_order_relaxed);
  }

 private:
  static constexpr size_t kSets = 4096;

  // One that two threads wrote half each matches no key.
  struct Entry {
    std::atomic<uint64_t> id;
    std::atomic<uint64_t> check;
  };
  using Set = std::array<Entry, 4>;

  alignas(64) std::array<Set, kSets> sets_;
  std::atomic<uint32_t> added_;
};

}  // namespace hangsight::shim
