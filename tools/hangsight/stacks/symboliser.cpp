#include "stacks/symboliser.h"

#include <deque>
#include <map>
#include <mutex>
#include <thread>

#include "stacks/binary.h"

namespace hangsight {
namespace {

constexpr size_t kMaxAddresses = 65536;

}  // namespace

// The thread may be stuck on a filesystem, so it is never joined and shares these.
struct Symboliser::Shared {
  std::mutex mutex;
  std::map<CodeAddress, std::optional<Frames>> results;
  std::deque<CodeAddress> queue;  // The thread runs while there are any.
};

Symboliser::Symboliser() : shared_(std::make_shared<Shared>()) {}

std::optional<Frames> Symboliser::Find(const CodeAddress& address) {
  const std::lock_guard lock(shared_->mutex);
  auto& results = shared_->results;
  if (const auto known = results.find(address); known != results.end()) return known->second;
  if (results.size() >= kMaxAddresses) {
    if (!shared_->queue.empty()) return std::nullopt;
    results.clear();
  }
  try {
    if (shared_->queue.empty()) std::thread(Work, shared_).detach();
  } catch (const std::system_error&) {
    return std::nullopt;  // The job has used up the threads. The next call tries again.
  }
  shared_->queue.push_back(address);
  return results[address];
}

// Files stay open only while there is work, because their indexes can be large.
void Symboliser::Work(const std::shared_ptr<Shared>& shared) {
  std::map<std::pair<std::string, std::string>, Binary> binaries;
  std::unique_lock lock(shared->mutex);
  for (; !shared->queue.empty(); shared->queue.pop_front()) {
    const CodeAddress address = shared->queue.front();
    lock.unlock();
    Binary& binary =
        binaries.try_emplace({address.module, address.build_id}, address.module, address.build_id)
            .first->second;
    const Frames& frames = binary.FramesAt(address.offset);
    lock.lock();
    shared->results[address] = frames;
  }
}

}  // namespace hangsight
