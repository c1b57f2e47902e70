#include "diagnosis/circle.h"

namespace hangsight {
namespace {

// Marks all the ranks of its process, since that is what is stopped. Returns those that are new.
Circle MarkProcess(const Job& job, const RankView& rank, std::vector<bool>& marked) {
  const auto& ranks = job.ranks();
  Circle added;
  if (marked[rank.index]) return added;
  size_t i = rank.index;
  while (i > 0 && ranks[i - 1].process == rank.process) --i;
  for (; i < ranks.size() && ranks[i].process == rank.process; ++i) {
    marked[i] = true;
    added.push_back(&ranks[i]);
  }
  return added;
}

std::vector<bool> LinkedTo(const Job& job, const RankSet& waiting) {
  std::vector<bool> linked(job.ranks().size());
  Circle unvisited;
  const auto add = [&](const RankView& rank) {
    for (const RankView* added : MarkProcess(job, rank, linked)) unvisited.push_back(added);
  };
  for (const RankView& rank : job.ranks()) {
    if (rank.alive() && waiting.contains(rank.number)) add(rank);
  }
  std::vector<bool> visited(job.communicators().size());
  while (!unvisited.empty()) {
    const RankView& rank = *unvisited.back();
    unvisited.pop_back();
    for (const MemberView* member : rank.members) {
      if (visited[member->communicator->number] || !member->running()) continue;
      visited[member->communicator->number] = true;
      for (const MemberView* other : member->communicator->claims) {
        if (!linked[other->rank->index] && other->running()) add(*other->rank);
      }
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

Desertions::Desertions(const Job& job, const Stalls& stalls, const std::vector<bool>* among)
    : stalled_(job.communicators().size()) {
  for (const MemberView& member : job.members()) {
    const int number = member.communicator->number;
    if (stalled_[number] || (among != nullptr && !(*among)[member.rank->index])) continue;
    stalled_[number] = IsHeld(member, stalls);
  }
}

bool Desertions::By(const RankView& rank) const {
  return std::any_of(rank.members.begin(), rank.members.end(), [&](const MemberView* member) {
    return stalled_[member->communicator->number] && member->left() && !member->replaced();
  });
}

Circle CircleOf(const Job& job, const Stalls& stalls, const RankSet& waiting) {
  const std::vector<bool> linked = LinkedTo(job, waiting);
  std::vector<bool> working(job.ranks().size());
  for (const RankView& rank : job.ranks()) {
    if (!linked[rank.index] && HasOtherWork(rank)) MarkProcess(job, rank, working);
  }
  const Desertions desertions(job, stalls, &linked);
  Circle circle;
  for (const RankView& rank : job.ranks()) {
    if (linked[rank.index] || (rank.alive() && !working[rank.index] && desertions.By(rank))) {
      circle.push_back(&rank);
    }
  }
  return circle;
}

}  // namespace hangsight
