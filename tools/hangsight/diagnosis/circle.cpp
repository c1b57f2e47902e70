#include "diagnosis/circle.h"

#include <set>

namespace hangsight {
namespace {

// By process, since that is what is stopped.
using Processes = std::set<const pb::Process*>;

Processes LinkedTo(const Job& job, const RankSet& waiting) {
  std::multimap<const pb::Process*, const RankView*> views;
  Processes linked;
  std::vector<const pb::Process*> unvisited;
  const auto add = [&](const RankView& rank) {
    if (linked.insert(rank.process).second) unvisited.push_back(rank.process);
  };
  for (const RankView& rank : job.ranks()) {
    views.emplace(rank.process, &rank);
    if (rank.alive() && waiting.contains(rank.number)) add(rank);
  }
  std::set<const CommunicatorView*> visited;
  const auto follow = [&](const MemberView& member) {
    if (!member.running() || !visited.insert(member.communicator).second) return;
    for (const MemberView* other : member.communicator->claims) {
      if (other->running()) add(*other->rank);
    }
  };
  while (!unvisited.empty()) {
    const auto [first, last] = views.equal_range(unvisited.back());
    unvisited.pop_back();
    for (auto view = first; view != last; ++view) {
      for (const MemberView* member : view->second->members) follow(*member);
    }
  }
  return linked;
}

// No open communicator links it to the stuck ranks, so any that it has is with somebody else.
bool HasOtherWork(const RankView& rank) {
  return std::any_of(rank.members.begin(), rank.members.end(), [](const MemberView* member) {
    return member->running() && member->communicator->size > 1;
  });
}

}  // namespace

bool IsHeld(const MemberView& member, const Stalls& stalls) {
  // A rank that is claimed twice has no place among the stalls.
  const bool in_init =
      member.state() == journal::State::kInitialising && !member.communicator->ready;
  return member.running() && (in_init || !stalls.Of(member).empty());
}

bool IsWaiting(const RankView& rank, const Stalls& stalls) {
  return std::any_of(rank.members.begin(), rank.members.end(),
                     [&](const MemberView* member) { return IsHeld(*member, stalls); });
}

bool HasDeserted(const RankView& rank, const Stalls& stalls) {
  const auto held = [&](const MemberView* other) { return IsHeld(*other, stalls); };
  return std::any_of(rank.members.begin(), rank.members.end(), [&](const MemberView* member) {
    const std::vector<const MemberView*>& claims = member->communicator->claims;
    return member->left() && !member->replaced() && std::any_of(claims.begin(), claims.end(), held);
  });
}

Circle CircleOf(const Job& job, const Stalls& stalls, const RankSet& waiting) {
  const Processes linked = LinkedTo(job, waiting);
  std::set<const CommunicatorView*> stalled;
  Processes working;
  for (const RankView& rank : job.ranks()) {
    if (HasOtherWork(rank)) working.insert(rank.process);
    for (const MemberView* member : rank.members) {
      if (linked.contains(rank.process) && IsHeld(*member, stalls)) {
        stalled.insert(member->communicator);
      }
    }
  }
  const auto deserted = [&](const MemberView* member) {
    return stalled.contains(member->communicator) && !member->replaced();
  };
  Circle circle;
  for (const RankView& rank : job.ranks()) {
    const bool deserter = rank.alive() && !working.contains(rank.process) &&
                          std::any_of(rank.members.begin(), rank.members.end(), deserted);
    if (deserter || linked.contains(rank.process)) circle.push_back(&rank);
  }
  return circle;
}

}  // namespace hangsight
