#include "diagnosis/countdown.h"

namespace hangsight {
namespace {

// A rank that may be saving a checkpoint gets this many graces more, at most.
constexpr int kExtensions = 5;

// A slow look at one node can hide a wait for a moment.
constexpr Duration kLongestLapse = std::chrono::seconds(5);

// Whether a rank could be at work, or saving, without our knowing.
bool PartlyOutOfSight(const Job& job, const Circle& circle) {
  constexpr uint32_t kHiddenCalls =
      journal::kCaptured | journal::kGraphUnfollowed | journal::kOneSided;
  const auto hides = [](const MemberView* member) {
    const CommunicatorView& communicator = *member->communicator;
    const bool strangers =
        communicator.ready && std::ssize(communicator.claims) < communicator.size;
    return member->running() && (strangers || (member->blind_spots & kHiddenCalls) != 0);
  };
  return !job.silent().empty() || std::any_of(circle.begin(), circle.end(), [&](auto* rank) {
    return std::any_of(rank->members.begin(), rank->members.end(), hides);
  });
}

bool StillStuck(const MemberView& member, const Stalls& stalls) {
  if (!member.running()) return member.rank->alive() && member.data->in_abort();
  return member.state() == journal::State::kDestroying || IsHeld(member, stalls);
}

// The ranks that an error has not released.
std::vector<const RankView*> StuckAfter(const pb::Action& error, const Job& job,
                                        const Stalls& stalls) {
  Done done;
  done.Add(error);
  std::vector<const RankView*> stuck;
  for (const RankView& rank : job.ranks()) {
    const auto holds = [&](const MemberView* member) {
      return done.failed.contains({rank.process->id(), member->data->serial()}) &&
             StillStuck(*member, stalls);
    };
    if (std::any_of(rank.members.begin(), rank.members.end(), holds)) stuck.push_back(&rank);
  }
  return stuck;
}

}  // namespace

void Countdown::Update(const Job& job, const Stalls& stalls, const std::vector<Hang>& hangs,
                       const Patience& patience, Instant now, pb::Report& report) {
  if (hangs.empty() && report.actions().empty() && !running()) return;
  const pb::Policy policy = PolicyOf(job);
  Actions actions(job, stalls, report);
  const Look look{job, stalls, policy, actions, now};
  may_act_ = policy.response() != pb::Policy::REPORT;
  if (may_act_) signs_.Update(job, stalls, now);
  FollowProofs(hangs, report, now);
  // Of several proofs in one circle, the root cause comes first and speaks for the rest.
  RankSet spoken_for;
  for (const Hang& hang : hangs) {
    if (!hang.proven || Overlap(hang.waiting, spoken_for)) continue;
    const Circle circle = CircleOf(job, stalls, hang.waiting);
    for (const RankView* rank : circle) spoken_for.insert(rank->number);
    actions.Announce(graces_.at(hang.finding).hang, policy);
    if (may_act_) CheckGrace(look, hang, circle);
  }
  if (!may_act_) return;
  CheckLimits(look, hangs, patience);
  CheckErrors(look, report);
  if (!running()) signs_ = {};
}

// A proof is as fresh as the last look at a GPU, so one snapshot without it does not end the grace.
void Countdown::FollowProofs(const std::vector<Hang>& hangs, const pb::Report& report,
                             Instant now) {
  std::map<uint64_t, Grace> earlier = std::exchange(graces_, {});
  for (const pb::Finding& finding : report.findings()) {
    if (finding.proven() && MayChange(finding) && HasLiveWaiter(finding)) {
      graces_.insert(earlier.extract(finding.id()));
    }
  }
  for (const Hang& hang : hangs) {
    if (!hang.proven) continue;
    graces_.insert(earlier.extract(hang.finding));
    graces_.try_emplace(hang.finding, Grace{hang, now});
  }
}

void Countdown::CheckGrace(const Look& look, const Hang& hang, const Circle& circle) {
  const Duration grace(look.policy.grace_ns());
  const Grace& begun = graces_.at(hang.finding);
  if (look.now - begun.since < grace) return;
  Instant still_since = begun.since;
  RankSet advancing;
  RankSet writing;
  bool anyone_free = false;
  const Desertions desertions(look.job, look.stalls);
  for (const RankView* one : circle) {
    const RankView& rank = *one;
    still_since = std::max(still_since, signs_.moved_at(rank));
    if (look.now - signs_.moved_at(rank) < grace / 4) advancing.insert(rank.number);
    if (look.now - signs_.wrote_at(rank) < grace) writing.insert(rank.number);
    anyone_free |= !IsWaiting(rank, look.stalls) && !desertions.By(rank);
  }
  const Duration extension = grace * kExtensions;
  const auto postpone = [&](pb::Action::Reason reason, const RankSet& ranks, Duration most) {
    look.actions.Postpone(begun.hang, reason, ranks, most);
  };
  if (look.now - still_since < grace) {
    // Calls that finished just after the proof only put it off a little.
    if (!advancing.empty()) postpone(pb::Action::ADVANCING, advancing, {});
    return;
  }
  const bool extensible = look.now - still_since < grace + extension;
  if (PartlyOutOfSight(look.job, circle) && (extensible || anyone_free)) {
    return postpone(pb::Action::OUT_OF_SIGHT, {}, anyone_free ? Duration() : extension);
  }
  if (extensible && !writing.empty()) return postpone(pb::Action::WRITING, writing, extension);
  look.actions.Take(hang, circle, pb::Action::PROOF, grace);
}

void Countdown::CheckLimits(const Look& look, const std::vector<Hang>& hangs,
                            const Patience& patience) {
  const Duration hardware_limit(look.policy.hardware_limit_ns());
  const Duration stall_limit(look.policy.stall_limit_ns());
  for (const Hang& hang : hangs) {
    Sighting& seen = sightings_.try_emplace({hang.operation, hang.hardware}, Sighting{look.now, {}})
                         .first->second;
    seen.last = look.now;
    // A link that stalls after an hour's wait for a slow rank has not stalled for an hour.
    const Duration unreported = hang.hardware ? patience.other : patience.absent;
    const Duration age = std::min(hang.waited, look.now - seen.first + unreported);
    const auto check = [&](pb::Action::Reason reason, Duration limit) {
      if (limit <= Duration() || age < limit) return;
      look.actions.Take(hang, CircleOf(look.job, look.stalls, hang.waiting), reason, limit);
    };
    if (hang.hardware) check(pb::Action::HARDWARE_LIMIT, hardware_limit);
    check(pb::Action::STALL_LIMIT, stall_limit);
  }
  // Last, because in a crowd one look can follow another by longer than that.
  const auto lapsed = [&](const auto& entry) {
    return look.now - entry.second.last > kLongestLapse;
  };
  std::erase_if(sightings_, lapsed);
}

void Countdown::CheckErrors(const Look& look, const pb::Report& report) {
  const Duration grace(look.policy.grace_ns());
  // The program needs a moment to notice the error, however short the grace.
  const Duration time_given = std::max<Duration>(grace, std::chrono::seconds(1));
  const auto earlier = std::exchange(errors_, {});
  // A copy, since stopping adds to them.
  std::vector<pb::Action> errors;
  std::copy_if(report.actions().begin(), report.actions().end(), std::back_inserter(errors),
               [](const pb::Action& action) { return action.kind() == pb::Action::ERROR; });
  for (const pb::Action& error : errors) {
    std::vector<const RankView*> stuck = StuckAfter(error, look.job, look.stalls);
    if (stuck.empty()) continue;
    const Instant since = earlier.contains(error.id()) ? earlier.at(error.id()) : look.now;
    errors_[error.id()] = since;
    std::erase_if(stuck, [&](const RankView* rank) {
      const Duration still = look.now - std::max(since, signs_.moved_at(*rank));
      const bool saving = look.now - signs_.wrote_at(*rank) < time_given;
      return still < time_given * (saving ? 1 + kExtensions : 1);
    });
    look.actions.StopStuck(error, stuck, time_given);
  }
}

}  // namespace hangsight
