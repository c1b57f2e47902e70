#include "diagnosis/knock_on.h"

#include "diagnosis/evidence.h"
#include "diagnosis/proof.h"

namespace hangsight {
namespace {

// Links of one remove that differ only in their communicators, as a grid's columns do, become one.
void AddToChain(pb::Finding& finding, int first_of_remove, pb::Link link) {
  for (int i = first_of_remove; i < finding.chain_size(); ++i) {
    pb::Link& known = *finding.mutable_chain(i);
    if (known.call().site() != link.call().site() || known.call().op() != link.call().op())
      continue;
    AddRanks(*known.mutable_ranks(), SetOf(link.ranks()));
    AddRanks(*known.mutable_awaited(), SetOf(link.awaited()));
    known.set_communicator(-1);
    return;
  }
  if (finding.chain_size() < kMaxLinks) *finding.add_chain() = std::move(link);
}

class KnockOn {
 public:
  KnockOn(const Job& job, Stalls& stalls, const Patience& patience, pb::Finding& finding)
      : job_(job),
        stalls_(stalls),
        patience_(patience),
        finding_(finding),
        held_up_(HeldUpBy(finding)) {
    for (const pb::Waiter& waiter : finding.waiters()) {
      places_.insert({Channel::Of(waiter.channel()), waiter.seq()});
    }
  }

  // Adds the waits at one more remove. Returns whether there were any.
  bool Spread() {
    const int first_of_remove = finding_.chain_size();
    const size_t places_before = places_.size();
    RankSet waiting;
    for (const auto& [place, waits] : stalls_.by_place()) {
      if (stalls_.explained(place) || !(AwaitsHeldUp(place) || SharesLaunch(place))) continue;
      stalls_.ExplainInPart(place);
      places_.insert(place);
      std::vector<const Wait*> added;
      for (const Wait& wait : waits) {
        if (!wait.end.member->running() || MayYetFinishAlone(wait)) continue;
        // It is blocked in its own teardown.
        if (wait.end.member->left()) AddRanks(*finding_.mutable_waiting(), {wait.rank().number});
        if (held_up_.contains(wait.rank().number)) continue;
        if (waiting.insert(wait.rank().number).second) added.push_back(&wait);
      }
      if (added.empty()) continue;
      pb::Link link = LinkAt(job_, added, held_up_);
      if (!link.awaited().empty()) AddToChain(finding_, first_of_remove, std::move(link));
    }
    AddRanks(*finding_.mutable_waiting(), waiting);
    held_up_.merge(waiting);
    return places_.size() > places_before;
  }

 private:
  bool AwaitsHeldUp(const Place& place) const {
    const std::vector<End>& ends = job_.EndsOf(place.first).seen;
    return std::any_of(ends.begin(), ends.end(), [&](const End& end) {
      if (!held_up_.contains(end.rank().number)) return false;
      const Position position = PositionOf(end, place.second);
      if (position == Position::kQueued && end.member->running() && !end.rank().stopped()) {
        return IsBehindKnownWait(end) || AnyLasted(place);
      }
      return IsLate(end, place.second) || position == Position::kUnknown;
    });
  }

  // Otherwise its stream is another, and may well get there.
  bool IsBehindKnownWait(const End& end) const {
    const auto& behind = end.member->data->behind();
    for (const MemberView* member : end.rank().members) {
      const auto names = [&](const pb::Dependency& dependency) {
        return dependency.serial() == member->data->serial() &&
               dependency.index() >= member->data->pending_first();
      };
      if (member != end.member && std::none_of(behind.begin(), behind.end(), names)) continue;
      for (const Wait& wait : stalls_.Of(*member)) {
        if (places_.contains(wait.place)) return true;
      }
    }
    return false;
  }

  bool AnyLasted(const Place& place) const {
    const std::vector<Wait>& waits = stalls_.At(place);
    return std::any_of(waits.begin(), waits.end(),
                       [&](const Wait& wait) { return wait.age() >= patience_.least(); });
  }

  // A launch ends when all its calls do, so each of them seems to wait for what any does.
  bool SharesLaunch(const Place& place) const {
    for (const Wait& wait : stalls_.At(place)) {
      if (!held_up_.contains(wait.rank().number)) continue;
      for (const Wait& part : stalls_.Of(*wait.end.member)) {
        if (part.evidence == wait.evidence && places_.contains(part.place)) return true;
      }
    }
    return false;
  }

  const Job& job_;
  Stalls& stalls_;
  const Patience& patience_;
  pb::Finding& finding_;
  RankSet held_up_;
  std::set<Place> places_;
};

}  // namespace

RankSet HeldUpBy(const pb::Finding& finding) {
  if (finding.waiting().empty()) return {};
  RankSet ranks = CulpritsOf(finding);
  ranks.merge(SetOf(finding.waiting()));
  ranks.merge(SetOf(finding.victims()));
  return ranks;
}

void AddKnockOnWaits(const Job& job, Stalls& stalls, const Patience& patience,
                     pb::Finding& finding) {
  if (finding.waiting().empty()) return;
  KnockOn knock_on(job, stalls, patience, finding);
  while (knock_on.Spread()) {
  }
}

}  // namespace hangsight
