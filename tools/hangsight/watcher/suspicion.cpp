#include "watcher/suspicion.h"

#include <utility>

namespace hangsight {
namespace {

using namespace std::chrono_literals;

// Fresh trouble is watched closely for long enough to prove it, and then at leisure.
constexpr Duration kAlertTime = 700ms;
constexpr Duration kFirstLookDelay = 5ms;
constexpr Duration kCloseInterval = 25ms;  // Below the shortest tick, so that none is missed.
constexpr Duration kLeisurelyInterval = 400ms;

constexpr size_t kMaxRemembered = 65536;

}  // namespace

void Suspicion::Alert(Instant now) {
  alert_until_ = now + kAlertTime;
  look_ = true;
}

void Suspicion::OnDigest(uint64_t node, const pb::Digest& digest, Instant now) {
  for (const pb::Checkpoints& checkpoints : digest.checkpoints()) {
    const auto conflict = ledger_.Record(checkpoints, now);
    if (!conflict) continue;
    const auto [focus, is_new] =
        focus_.emplace(Channel::Of(checkpoints.channel()), conflict->calls);
    if (conflict->calls.last() < focus->second.last()) focus->second = conflict->calls;
    if (!conflict->routine) Alert(now);
  }
  NodeState& state = nodes_[node];
  const auto keys = [](const pb::Keys& list) {
    return std::vector<uint64_t>(list.communicators().begin(), list.communicators().end());
  };
  if (digest.has_waiting()) state.waiting = keys(digest.waiting());
  if (digest.has_left()) state.left = keys(digest.left());
  look_ |= digest.look() || digest.overdue() != state.overdue;
  state.overdue = digest.overdue();
  stale_ = true;
}

void Suspicion::OnNodeLost(uint64_t node) {
  nodes_.erase(node);
  stale_ = true;
}

void Suspicion::OnWill(const pb::Node& will) {
  if (left_in_wills_.size() > kMaxRemembered) left_in_wills_.clear();
  for (const pb::Member& member : will.processes(0).members()) {
    ++left_in_wills_[member.communicator()];
  }
  stale_ = true;
}

// A job is in trouble if a wait is overdue, or is in a communicator that somebody has left.
void Suspicion::Reassess(Instant now) {
  std::map<uint64_t, int> left;
  troubled_ = false;
  for (const auto& [node, state] : nodes_) {
    troubled_ |= state.overdue;
    for (const uint64_t key : state.left) ++left[key];
  }
  if (alerted_for_.size() > kMaxRemembered) alerted_for_.clear();
  for (const auto& [node, state] : nodes_) {
    for (const uint64_t key : state.waiting) {
      const auto wills = left_in_wills_.find(key);
      const int leavers = left[key] + (wills != left_in_wills_.end() ? wills->second : 0);
      if (leavers == 0) continue;
      troubled_ = true;
      if (std::exchange(alerted_for_[key], leavers) < leavers) Alert(now);
    }
  }
}

bool Suspicion::PullDue(Interest interest, Instant now) {
  if (std::exchange(stale_, false)) Reassess(now);
  const Duration since = now - pulled_at_;
  if (look_) return since >= (now < alert_until_ ? kFirstLookDelay : kCloseInterval);
  if (interest == Interest::kUrgent || now < alert_until_) return since >= kCloseInterval;
  const bool wanted = troubled_ || !focus_.empty() || interest == Interest::kFollowUp;
  return wanted && since >= kLeisurelyInterval;
}

std::vector<pb::Focus> Suspicion::BeginPull(Instant now) {
  look_ = false;
  pulled_at_ = now;
  ledger_.Prune(now);
  std::vector<pb::Focus> calls;
  for (const auto& [channel, focus] : std::exchange(focus_, {})) calls.push_back(focus);
  return calls;
}

}  // namespace hangsight
