#include "watcher/call_mix.h"

#include <algorithm>
#include <map>

namespace hangsight {
namespace {

constexpr size_t kMostCallKinds = 1024;
constexpr uint64_t kFewestSteps = 10;

// A call that comes once may belong to the stop, as a checkpoint's barrier does, or be the only one
// that is made once a step. Then the rest must repeat more often than a model's layers do.
constexpr uint64_t kFewestStepsBesideRareCalls = 100;

}  // namespace

void CallMix::Add(const journal::Record& call) {
  // Only sizes tell DDP's buckets apart. Those of transfers often follow the data.
  const Op op = call.signature.op;
  const uint64_t size = IsPointToPoint(op) || op == Op::kAllToAll ? 0 : call.signature.count;
  Extend(HashOf(call.site, op, size), {.count = 1});
  ++calls_;
}

void CallMix::Append(const CallMix& later) {
  for (const auto& [id, kind] : later.kinds_) Extend(id, kind);
  calls_ += later.calls_;
  overflowed_ |= later.overflowed_;
}

void CallMix::Extend(uint64_t id, const Kind& later) {
  if (kinds_.size() == kMostCallKinds && !kinds_.contains(id)) {
    overflowed_ = true;
    return;
  }
  const uint64_t first = calls_ + later.first;
  Kind& kind = kinds_.try_emplace(id, Kind{.first = first, .last = first}).first->second;
  kind.count += later.count;
  kind.longest_absence = std::max({kind.longest_absence, later.longest_absence, first - kind.last});
  kind.last = calls_ + later.last;
}

// A layer's calls crowd into the forward or the backward pass.
bool CallMix::IsSpreadEvenly(const Kind& kind) const {
  const uint64_t absence = std::max({kind.first, kind.longest_absence, calls_ - kind.last});
  return absence <= 3 * calls_ / kind.count + calls_ / 50;
}

uint64_t CallMix::Steps() const {
  std::map<uint64_t, size_t> kinds_by_count;
  // With one kind of call, nothing shows where a step begins either.
  bool rare_calls = overflowed_ || kinds_.size() == 1;
  for (const auto& [id, kind] : kinds_) {
    rare_calls |= kind.count < kFewestSteps;
    if (kind.count >= kFewestSteps) ++kinds_by_count[kind.count];
  }
  // Most kinds of call are made a whole number of times in a step.
  std::pair<size_t, uint64_t> best;
  for (const auto& candidate : kinds_by_count) {
    size_t multiples = 0;
    for (const auto& [count, kinds] : kinds_by_count) {
      if (count % candidate.first == 0) multiples += kinds;
    }
    best = std::max(best, {multiples, candidate.first});
  }
  const uint64_t steps = best.second;
  if (!rare_calls) return steps;
  const bool even = std::any_of(kinds_.begin(), kinds_.end(), [&](const auto& entry) {
    return entry.second.count == steps && IsSpreadEvenly(entry.second);
  });
  return even && steps >= kFewestStepsBesideRareCalls ? steps : 0;
}

}  // namespace hangsight
