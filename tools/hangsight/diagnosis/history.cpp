#include "diagnosis/history.h"

#include <optional>
#include <utility>

#include "diagnosis/diagnose.h"
#include "diagnosis/outcome.h"
#include "model/findings.h"

namespace hangsight {
namespace {

using namespace std::chrono_literals;
using pb::Finding;

constexpr int kMaxFindings = 64;

// A rank that is absent again and again is worth another word only for a much longer wait.
constexpr int kLongerWait = 10;

Duration HoldTime(const Finding& finding) {
  // Most ranks that tear down are about to exit, and how they exit says more.
  if (finding.kind() == Finding::TEARDOWN) return 700ms;
  if (finding.proven() || finding.completed() || finding.kind() == Finding::ABSENT) return 0ms;
  // The launcher is about to kill the ranks that could print it.
  if (finding.kind() == Finding::GONE) return 40ms;
  return finding.at_or_before() ? 600ms : 450ms;
}

bool IsMismatch(const Finding& finding) {
  return finding.kind() == Finding::MISMATCH;
}

bool SameChannel(const Finding& a, const Finding& b) {
  return Channel::Of(a.channel()) == Channel::Of(b.channel());
}

bool Same(const Finding& known, const Finding& fresh) {
  if (IsMismatch(known) != IsMismatch(fresh)) return false;
  if (IsMismatch(known)) {
    // A mismatch that completes tends to come back with every step.
    const bool repeats = known.completed() && known.field() == fresh.field() &&
                         CulpritsOf(known) == CulpritsOf(fresh);
    return SameChannel(known, fresh) &&
           (known.seq() == fresh.seq() || known.at_or_before() || fresh.at_or_before() || repeats);
  }
  if (known.culprits().empty() || fresh.culprits().empty()) {
    return Overlap(SetOf(known.waiting()), SetOf(fresh.waiting())) &&
           (!known.resolved() || known.culprits_size() == fresh.culprits_size());
  }
  return Overlap(CulpritsOf(known), CulpritsOf(fresh));
}

// Whether `known` already had ranks waiting in the operation of `fresh`.
bool Covers(const Finding& known, const Finding& fresh) {
  return std::any_of(known.waiters().begin(), known.waiters().end(), [&](const pb::Waiter& waiter) {
    return Channel::Of(waiter.channel()) == Channel::Of(fresh.channel()) &&
           waiter.seq() == fresh.seq();
  });
}

// Whether `fresh`, which is about the same fault, should replace `known`.
bool Supersedes(const Finding& fresh, const Finding& known) {
  if (fresh.at_or_before()) return false;
  if (known.resolved()) {
    return HasLiveWaiter(fresh) || (known.kind() == Finding::ABSENT && !Covers(known, fresh));
  }
  if (known.at_or_before()) return fresh.proven() || fresh.seq() <= known.seq();
  if (known.completed()) return fresh.proven();
  // Part of the job has dropped out of sight.
  return fresh.unseen() <= known.unseen() &&
         (!fresh.culprits().empty() || known.culprits().empty());
}

void Announce(Finding& finding, Finding::News news) {
  finding.set_news(news);
  finding.set_news_count(finding.news_count() + 1);
  if (news == Finding::REPORT) finding.set_announced_wait_ns(finding.waited_ns());
}

std::optional<Finding::News> NewsIn(const Finding& fresh, const Finding& known) {
  const bool new_culprit = !Includes(CulpritsOf(known), CulpritsOf(fresh));
  // More ranks that leave in the same way are worth a line.
  const bool joins = !IsMismatch(fresh) && fresh.kind() == known.kind() && !known.resolved() &&
                     !known.culprits().empty();
  if (new_culprit && joins) return Finding::UPDATE;
  if (new_culprit || known.at_or_before() || known.completed()) return Finding::REPORT;
  if (fresh.kind() == Finding::ABSENT && known.kind() == Finding::ABSENT) {
    const bool unannounced = known.news() == Finding::ENDING;
    const bool longer = fresh.waited_ns() / kLongerWait >= known.announced_wait_ns();
    return unannounced && (longer || !fresh.victims().empty()) ? std::optional(Finding::REPORT)
                                                               : std::nullopt;
  }
  if (known.resolved() || known.kind() == Finding::ABSENT) return Finding::REPORT;
  if (fresh.completed()) return Finding::ENDING;
  if (fresh.kind() != known.kind() || (fresh.proven() && !known.proven())) return Finding::UPDATE;
  return std::nullopt;
}

void AddVictims(Finding& finding, const RankSet& victims) {
  RankSet all = SetOf(finding.victims());
  all.insert(victims.begin(), victims.end());
  // A culprit that has left is no victim, unless it also waits.
  const RankSet waiting = SetOf(finding.waiting());
  for (const int culprit : CulpritsOf(finding)) {
    if (!waiting.contains(culprit)) all.erase(culprit);
  }
  finding.mutable_victims()->Assign(all.begin(), all.end());
}

void Refresh(Finding& known, Finding fresh) {
  if (!Supersedes(fresh, known)) return;
  // Ranks take their evidence with them as they give up.
  const bool dissolving = !known.victims().empty() || !fresh.victims().empty();
  if (dissolving && !known.resolved() && !fresh.completed()) {
    // Whoever was waiting is a victim, whatever its leaving looks like afterwards.
    RankSet added = CulpritsOf(fresh);
    for (const int culprit : CulpritsOf(known)) added.erase(culprit);
    const bool blames_waiter = !IsMismatch(fresh) && Overlap(added, SetOf(known.waiting()));
    const bool shifts = !HasLiveWaiter(fresh) && CulpritsOf(fresh) != CulpritsOf(known);
    if (!known.culprits().empty() && (blames_waiter || shifts)) {
      AddVictims(known, SetOf(fresh.victims()));
      return;
    }
    AddRanks(*fresh.mutable_waiting(), SetOf(known.waiting()));
    AddVictims(fresh, SetOf(known.victims()));
    fresh.set_proven(fresh.proven() || known.proven());
  }
  // Proof is as fresh as the last look at a GPU, but it does not lapse while the same wait lasts.
  if (SameChannel(fresh, known) && fresh.seq() == known.seq() && !fresh.completed() &&
      fresh.blind_spots() == 0) {
    fresh.set_proven(fresh.proven() || known.proven());
  }
  const auto news = NewsIn(fresh, known);
  fresh.set_id(known.id());
  fresh.set_news(known.news());
  fresh.set_news_count(known.news_count());
  fresh.set_speaker(known.speaker());
  fresh.set_announced_wait_ns(known.announced_wait_ns());
  known = std::move(fresh);
  if (news) Announce(known, *news);
}

void Settle(Finding& finding, const Job& job, const Patience& patience) {
  if (!MayChange(finding)) return;
  const Outcome outcome = OutcomeOf(job, finding, patience);
  if (outcome == Outcome::kOpen) return;
  finding.set_proven(false);
  if (IsMismatch(finding) && outcome == Outcome::kCompleted) {
    // It stays unresolved: the results are still in doubt.
    finding.set_completed(true);
    finding.clear_waiting();
    finding.clear_waiters();
  } else {
    finding.set_resolved(true);
  }
  if (finding.news() != Finding::ENDING) Announce(finding, Finding::ENDING);
}

void NoteWaitersThatLeft(Finding& finding, const Job& job) {
  if (finding.resolved() || finding.completed()) return;
  const RankSet waiting = SetOf(finding.waiting());
  RankSet left;
  for (const RankView& rank : job.ranks()) {
    if (!rank.alive() && waiting.contains(rank.number)) left.insert(rank.number);
  }
  AddVictims(finding, left);
}

// The node of the first rank that is alive to print, preferably one that waits.
uint64_t Speaker(const pb::Report& report, const Finding& finding) {
  const RankSet waiting = SetOf(finding.waiting());
  const auto unfit = [&](const pb::Rank& rank) {
    return std::tuple(rank.has_departure(), !waiting.contains(rank.number()), rank.number());
  };
  return std::min_element(report.ranks().begin(), report.ranks().end(),
                          [&](const auto& a, const auto& b) { return unfit(a) < unfit(b); })
      ->node();
}

}  // namespace

void History::Update(const Job& job, const Patience& patience, Instant now, const Namer& namer) {
  const std::string before = Essence();
  std::map<uint64_t, uint32_t> news_before;
  for (const Finding& known : report_.findings()) news_before[known.id()] = known.news_count();
  Describe(job);

  // First, so that a wait that has just ended does not pass for the cause of a new one.
  for (Finding& known : *report_.mutable_findings()) {
    Settle(known, job, patience);
    NoteWaitersThatLeft(known, job);
  }
  std::vector<Finding> unknown;
  for (Finding& fresh : Diagnose(job, patience)) {
    if (Finding* known = Known(fresh)) {
      Refresh(*known, std::move(fresh));
    } else if (!Explained(fresh)) {
      unknown.push_back(std::move(fresh));
    }
  }
  Admit(std::move(unknown), now);

  for (Finding& finding : *report_.mutable_findings()) {
    NoteWaitersThatLeft(finding, job);
    if (finding.news_count() != news_before[finding.id()]) {
      finding.set_speaker(Speaker(report_, finding));
    }
  }
  if (report_.findings().empty()) return;
  if (report_.name().empty()) namer(report_);
  if (Essence() != before) report_.set_revision(report_.revision() + 1);
}

void History::Describe(const Job& job) {
  pb::Report described = job.Describe();
  if (report_.findings().empty()) {
    report_ = std::move(described);
    return;
  }
  // Findings name ranks that may since have dropped out of sight.
  std::map<int, pb::Rank> ranks;
  for (const pb::Rank& rank : report_.ranks()) ranks[rank.number()] = rank;
  for (const pb::Rank& rank : described.ranks()) ranks[rank.number()] = rank;
  report_.clear_ranks();
  for (const auto& [number, rank] : ranks) *report_.add_ranks() = rank;
  report_.mutable_communicators()->Swap(described.mutable_communicators());
}

Finding* History::Known(const Finding& fresh) {
  const auto fit = [&](const Finding& known) {
    return std::pair(!known.resolved(), known.seq() == fresh.seq());
  };
  Finding* best = nullptr;
  for (Finding& known : *report_.mutable_findings()) {
    if (Same(known, fresh) && (best == nullptr || fit(known) > fit(*best))) best = &known;
  }
  return best;
}

// Whether it only blames ranks that an earlier finding holds up.
bool History::Explained(const Finding& fresh) {
  if (IsMismatch(fresh)) return false;
  const RankSet blamed = fresh.culprits().empty() ? SetOf(fresh.waiting()) : CulpritsOf(fresh);
  for (Finding& known : *report_.mutable_findings()) {
    // Ranks that rebuilt leave their old waits behind, and those are no news.
    const bool stands =
        known.resolved() ? !HasLiveWaiter(fresh) && !known.victims().empty() : !known.completed();
    if (!stands || !Includes(SetOf(known.waiting()), blamed)) continue;
    if (fresh.kind() != Finding::ABSENT) AddVictims(known, blamed);
    return true;
  }
  return false;
}

void History::Admit(std::vector<Finding> unknown, Instant now) {
  const std::vector<Held> earlier = std::exchange(held_, {});
  for (Finding& fresh : unknown) {
    const auto same = std::find_if(earlier.begin(), earlier.end(),
                                   [&](const Held& held) { return Same(held.finding, fresh); });
    const Instant since = same != earlier.end() ? same->since : now;
    if (now - since >= HoldTime(fresh)) {
      Publish(std::move(fresh));
    } else {
      held_.push_back({std::move(fresh), since});
    }
  }
}

void History::Publish(Finding finding) {
  auto& findings = *report_.mutable_findings();
  if (findings.size() >= kMaxFindings) {
    // The first is the likeliest root cause, and the newest is why the job hangs now.
    const auto over = std::find_if(findings.begin() + 1, findings.end(), [](const Finding& known) {
      return known.resolved() || known.completed();
    });
    if (over == findings.end() || finding.completed()) return;
    findings.erase(over);
  }
  // Every leader gives it the same id, so that it is printed once even if the leader changes.
  const Channel channel = Channel::Of(finding.channel());
  finding.set_id(HashOf(finding.kind(), channel.communicator, channel.op, channel.sender,
                        channel.receiver, finding.seq(),
                        finding.culprits().empty() ? -1 : finding.culprits(0).number()));
  Announce(finding, Finding::REPORT);
  *findings.Add() = std::move(finding);
}

void History::Absorb(const History& other) {
  if (report_.findings().empty()) {
    report_ = other.report_;
  } else if (!other.report_.findings().empty()) {
    for (const Finding& finding : other.report_.findings()) {
      if (Known(finding) == nullptr) *report_.add_findings() = finding;
    }
    report_.set_revision(std::max(report_.revision(), other.report_.revision()) + 1);
  }
  held_.insert(held_.end(), other.held_.begin(), other.held_.end());
}

// What is worth saving the report again for.
std::string History::Essence() const {
  std::string essence;
  for (Finding finding : report_.findings()) {
    finding.clear_waited_ns();
    essence += finding.SerializeAsString();
  }
  if (essence.empty()) return essence;
  for (const pb::Rank& rank : report_.ranks()) essence += rank.has_departure() ? '-' : '+';
  return essence;
}

}  // namespace hangsight
