#include "shim/stream_order.h"

#include <pthread.h>

#include <algorithm>

#include "shim/cuda_driver.h"

namespace hangsight::shim {
namespace {

// Handles that are destroyed out of our sight must not add up.
constexpr size_t kMaxHandles = 16384;

bool IsDefault(CUstream stream) {
  return stream == nullptr || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

// The count of launches wraps.
bool Earlier(const journal::Dependency& a, const journal::Dependency& b) {
  if (a.communicator == 0 || b.communicator == 0) return a.communicator < b.communicator;
  return static_cast<int32_t>(a.order - b.order) < 0;
}

void Add(journal::Dependencies& list, const journal::Dependency& added) {
  auto* place = std::find_if(list.begin(), list.end(), [&](const journal::Dependency& known) {
    return known.communicator == added.communicator;
  });
  if (place == list.end()) place = std::min_element(list.begin(), list.end(), Earlier);
  if (Earlier(*place, added)) *place = added;
}

}  // namespace

StreamOrder::Key StreamOrder::Key::OfStream(CUstream stream, int device) {
  if (!IsDefault(stream)) return {reinterpret_cast<uintptr_t>(stream)};
  return {0, device, stream == CU_STREAM_PER_THREAD ? pthread_self() : 0};
}

StreamOrder::Key StreamOrder::Key::OfStream(CUstream stream) {
  return OfStream(stream, IsDefault(stream) ? CurrentDevice() : 0);
}

journal::Dependencies StreamOrder::Find(const Key& key) const {
  const auto found = after_.find(key);
  return found != after_.end() ? found->second : journal::Dependencies();
}

journal::Dependencies& StreamOrder::Entry(const Key& key) {
  if (after_.size() >= kMaxHandles) after_.clear();
  return after_[key];
}

journal::Dependencies StreamOrder::Of(const Key& key) const {
  const std::lock_guard lock(mutex_);
  return Find(key);
}

void StreamOrder::Launched(const Key& stream, uint32_t communicator, uint64_t index) {
  const std::lock_guard lock(mutex_);
  Add(Entry(stream), {communicator, ++launches_, index});
  has_launches_.store(true, std::memory_order_release);
}

void StreamOrder::Recorded(const Key& event, const Key& stream) {
  const std::lock_guard lock(mutex_);
  const journal::Dependencies before = Find(stream);
  Entry(event) = before;
}

void StreamOrder::Awaited(const Key& stream, const Key& event) {
  const std::lock_guard lock(mutex_);
  const journal::Dependencies before = Find(event);
  journal::Dependencies& list = Entry(stream);
  for (const journal::Dependency& dependency : before) Add(list, dependency);
}

void StreamOrder::Destroyed(const Key& key) {
  const std::lock_guard lock(mutex_);
  after_.erase(key);
}

}  // namespace hangsight::shim
