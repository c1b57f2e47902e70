#include "diagnosis/victims.h"

#include "diagnosis/leaving.h"

namespace hangsight {
namespace {

using namespace std::chrono_literals;

// Ranks that end in the same way within this time were struck together.
constexpr Duration kTogether = 100ms;

// A rank that aborts a collective after this long has run into a timeout of its own.
constexpr Duration kShortestTimeout = 1s;

// Peers can react to a killed process before its own watcher has heard of it.
Duration HeadStart(const Job& job, const RankView& rank) {
  return SignalOf(rank) != 0 && SignalOf(rank) != SIGABRT && !WasTerminated(rank)
             ? job.skew() + kTogether
             : Duration();
}

bool LeftFirst(const Job& job, const MemberView& first, const MemberView& second) {
  const auto manner = [](const RankView& rank) {
    return std::tuple(rank.alive(), SignalOf(rank), rank.process->departure().exit_status());
  };
  const Duration margin =
      manner(*first.rank) == manner(*second.rank) ? kTogether + job.skew() : Duration();
  return SinceLeft(first) + HeadStart(job, *first.rank) >
         SinceLeft(second) + HeadStart(job, *second.rank) + margin;
}

}  // namespace

bool LeftBecauseOf(const Job& job, const Wait& wait, const End& leaver) {
  const MemberView& member = *leaver.member;
  if (!member.left() || leaver.lane->finished() >= wait.place.second) return false;
  if (!LeftFirst(job, member, *wait.end.member)) return false;
  // Programs may post a receive that nobody answers, and drop it on their way out.
  if (leaver.lane->made() < wait.place.second) {
    return DependsOn(wait, leaver) && (Failed(leaver.rank()) || Failed(wait.rank()));
  }
  return Failed(leaver.rank()) && wait.evidence != Wait::Evidence::kPresumed &&
         wait.staleness() < SinceLeft(member);
}

bool GaveUpOn(const Wait& wait, const End& other, const Patience& patience) {
  const MemberView& member = *wait.end.member;
  if (other.lane->made() >= wait.place.second) return false;
  if (other.member->left() && SinceLeft(*other.member) >= SinceLeft(member)) return false;
  const bool aborted =
      member.state() == journal::State::kAborted || SignalOf(wait.rank()) == SIGABRT;
  const Duration waited = wait.age() - SinceLeft(member);
  // A receive is often posted long before it is needed, so its age shows no timeout.
  return waited >= patience.absent ||
         (aborted && waited >= kShortestTimeout && !wait.place.first.is_pair());
}

std::set<const RankView*> FindVictims(const Job& job, const Stalls& stalls,
                                      const Patience& patience) {
  std::set<const RankView*> victims;
  for (const auto& [place, waits] : stalls.by_place()) {
    const std::vector<End>& ends = job.EndsOf(place.first).seen;
    for (const Wait& wait : waits) {
      if (wait.end.member->running()) continue;
      const auto is_cause = [&](const End& end) {
        return LeftBecauseOf(job, wait, end) || GaveUpOn(wait, end, patience);
      };
      if (stalls.explained(place) || std::any_of(ends.begin(), ends.end(), is_cause)) {
        victims.insert(&wait.rank());
      }
    }
  }
  return victims;
}

}  // namespace hangsight
