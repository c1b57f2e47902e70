#pragma once

#include <algorithm>
#include <memory_resource>
#include <utility>
#include <vector>

namespace hangsight {

// A sorted map in one allocation, for indexes that are built once for each snapshot.
template <typename Key, typename Value>
class FlatMap {
 public:
  using Entries = std::pmr::vector<std::pair<Key, Value>>;

  FlatMap() = default;

  // A key that comes more than once is left out.
  explicit FlatMap(Entries entries) : entries_(std::move(entries)) {
    const auto by_key = [](const auto& a, const auto& b) { return a.first < b.first; };
    if (!std::is_sorted(begin(), end(), by_key))
      std::sort(entries_.begin(), entries_.end(), by_key);
    auto kept = entries_.begin();
    for (auto run = entries_.begin(); run != entries_.end();) {
      const auto first = run;
      while (++run != entries_.end() && run->first == first->first) {
      }
      if (run - first == 1) *kept++ = *first;
    }
    entries_.erase(kept, entries_.end());
  }

  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }
  size_t size() const { return entries_.size(); }
  bool empty() const { return entries_.empty(); }

  auto find(const Key& key) const {
    const auto found =
        std::partition_point(begin(), end(), [&](const auto& entry) { return entry.first < key; });
    return found != end() && found->first == key ? found : end();
  }
  bool contains(const Key& key) const { return find(key) != end(); }

  template <typename Predicate>
  void EraseIf(Predicate predicate) {
    std::erase_if(entries_, predicate);
  }

 private:
  Entries entries_;
};

}  // namespace hangsight
