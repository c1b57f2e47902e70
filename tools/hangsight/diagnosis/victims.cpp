#include "diagnosis/victims.h"

#include "diagnosis/leaving.h"

namespace hangsight {
namespace {

using namespace std::chrono_literals;

// Ranks that end in the same way within this time were struck together.
constexpr Duration kTogether = 100ms;

// A rank that gives a call up after this long may have run into a timeout of its own.
constexpr Duration kShortestTimeout = 1s;
constexpr Duration kTimeoutSpread = 400ms;

// Peers can react to a killed process before its own watcher has heard of it.
Duration HeadStart(const Job& job, const RankView& rank) {
  return SignalOf(rank) != 0 && SignalOf(rank) != SIGABRT && !WasTerminated(rank)
             ? job.skew() + kTogether
             : Duration();
}

auto Manner(const RankView& rank) {
  return std::tuple(rank.alive(), SignalOf(rank), rank.process->departure().exit_status());
}

bool LeftByChoice(const MemberView& member) {
  const RankView& rank = *member.rank;
  return member.state() == journal::State::kAborted || SignalOf(rank) == SIGABRT ||
         (Failed(rank) && SignalOf(rank) == 0 && !WasTerminated(rank));
}

bool LeftFirst(const Job& job, const MemberView& first, const MemberView& second) {
  const Duration margin =
      Manner(*first.rank) == Manner(*second.rank) ? kTogether + job.skew() : Duration();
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

bool GaveUpOn(const Wait& wait, const std::vector<Wait>& fellows, const End& other,
              const Patience& patience) {
  const MemberView& member = *wait.end.member;
  if (other.lane->made() >= wait.place.second) return false;
  if (other.member->left() && SinceLeft(*other.member) >= SinceLeft(member)) return false;
  const Duration waited = Waited(wait);
  if (waited >= patience.absent) return true;
  if (waited < kShortestTimeout) return false;
  if (EndedByWatchdog(member)) return true;
  // A receive is often posted long before it is needed, so its age shows no timeout.
  if (wait.place.first.is_pair()) return false;
  if (!LeftByChoice(member)) return false;
  if (waited >= patience.other) return true;
  // A timeout strikes all who wait after the same time, and a crash only one.
  const auto outlasted = [&](const Wait& fellow) {
    const MemberView& peer = *fellow.end.member;
    const bool never_gave_up =
        WasTerminated(*peer.rank) && peer.state() != journal::State::kAborted;
    return Waited(fellow) > waited + (never_gave_up ? 0ms : kTimeoutSpread);
  };
  const auto may_do_likewise = [&](const Wait& fellow) {
    const MemberView& peer = *fellow.end.member;
    return &peer != &member && (peer.running() || LeftByChoice(peer));
  };
  return std::none_of(fellows.begin(), fellows.end(), outlasted) &&
         std::any_of(fellows.begin(), fellows.end(), may_do_likewise);
}

bool ReactedTo(const Job& job, const MemberView& member, const MemberView& failed) {
  return member.state() >= journal::State::kDestroying && Failed(*failed.rank) &&
         Manner(*member.rank) != Manner(*failed.rank) && LeftFirst(job, failed, member);
}

std::set<const RankView*> FindVictims(const Job& job, const Stalls& stalls,
                                      const Patience& patience) {
  std::set<const RankView*> victims;
  for (const auto& [place, waits] : stalls.by_place()) {
    const std::vector<End>& ends = job.EndsOf(place.first).seen;
    for (const Wait& wait : waits) {
      if (wait.end.member->running()) continue;
      const auto is_cause = [&](const End& end) {
        return LeftBecauseOf(job, wait, end) ||
               GaveUpOn(wait, stalls.At(wait.place), end, patience);
      };
      if (stalls.explained(place) || std::any_of(ends.begin(), ends.end(), is_cause)) {
        victims.insert(&wait.rank());
      }
    }
  }
  return victims;
}

}  // namespace hangsight
