#include "watcher/leader.h"

#include <utility>

#include "diagnosis/coverage.h"
#include "diagnosis/details.h"
#include "diagnosis/divergence.h"
#include "diagnosis/nonfinite.h"
#include "model/findings.h"

namespace hangsight {
namespace {

// Nodes that take longer count as unseen in that snapshot.
constexpr Duration kRoundTime = std::chrono::seconds(1);

bool HasRankOn(const pb::Report& report, uint64_t node) {
  return std::any_of(report.ranks().begin(), report.ranks().end(),
                     [node](const pb::Rank& rank) { return rank.node() == node; });
}

bool AnyoneAlive(const pb::Report& report) {
  return std::any_of(report.ranks().begin(), report.ranks().end(),
                     [](const pb::Rank& rank) { return !rank.has_departure(); });
}

// A new finding gets all the history that there is, to find where the ranks diverged.
void AskAbout(const pb::Finding& finding, bool is_new, pb::Pull& pull) {
  constexpr uint64_t kSurroundings = 64;
  pb::Focus& focus = *pull.add_focus() = CallsUpTo(finding.channel(), finding.seq());
  if (MayHaveDiverged(finding)) {
    if (!is_new) focus.set_first(finding.seq() - std::min(finding.seq(), kSurroundings));
    focus.set_last(finding.seq() + kSurroundings);
  } else if (!finding.at_or_before()) {
    focus.set_first(finding.seq());
  }
  for (const uint64_t process : StacksWanted(finding)) pull.add_inspect(process);
  pull.set_details(true);
}

}  // namespace

Leader::Leader(Patience patience, Namer namer, Send send)
    : send_(std::move(send)), tracker_(patience, std::move(namer)) {}

void Leader::OnMessage(LinkId link, const pb::Message& message, Instant now) {
  if (message.has_attach()) followers_[link] = {};
  const auto follower = followers_.find(link);
  if (follower == followers_.end()) return;
  if (message.has_digest()) suspicion_.OnDigest(link, message.digest(), now);
  if (message.has_will() && wills_.Add(message.will(), now)) suspicion_.OnWill(message.will());
  if (message.has_report()) tracker_.Adopt(message.report());
  if (message.has_roster()) roster_.Adopt(message.roster());
  if (message.has_timing()) OnTiming(message.timing(), now);
  if (message.has_query()) {
    queries_.emplace_back(link, message.query());
    suspicion_.Look();
  }
  const pb::PullReply& reply = message.pull_reply();
  if (round_ && reply.round() == round_->number && round_->awaited.erase(link) > 0) {
    follower->second.node = reply.node().id();
    *round_->snapshot.add_nodes() = reply.node();
    round_->last_reply_at = now;
    if (round_->awaited.empty()) EndRound(now);
  }
}

void Leader::OnFollowerLost(LinkId link, Instant now) {
  followers_.erase(link);
  suspicion_.OnNodeLost(link);
  if (round_ && round_->awaited.erase(link) > 0 && round_->awaited.empty()) EndRound(now);
}

void Leader::Tick(const std::vector<LinkId>& successors, Instant now) {
  for (const LinkId link : successors) {
    const auto follower = followers_.find(link);
    if (follower != followers_.end()) Brief(link, follower->second, now);
  }
  if (round_ && now - round_->started_at >= kRoundTime) EndRound(now);
  if (stragglers_.Assess(now)) suspicion_.Look();
  if (pauses_.Assess(now)) suspicion_.Look();
  if (!round_ && suspicion_.PullDue(interest(), now)) BeginRound(now);
}

void Leader::Brief(LinkId link, Follower& successor, Instant now) {
  pb::Message message;
  wills_.ForEach(std::exchange(successor.wills_sent, wills_.added()), now, [&](auto will) {
    *message.mutable_will() = std::move(will);
    send_(link, message);
  });
  if (std::exchange(successor.roster_sent, roster_.revision()) == roster_.revision()) return;
  *message.mutable_roster() = roster_.Describe();
  send_(link, message);
}

Suspicion::Interest Leader::interest() const {
  auto interest = Suspicion::Interest::kNone;
  for (const History& history : tracker_.histories()) {
    if (!history.held().empty()) return Suspicion::Interest::kUrgent;
    const auto& findings = history.report().findings();
    const bool open =
        history.countdown().running() || std::any_of(findings.begin(), findings.end(), MayChange);
    if (open && AnyoneAlive(history.report())) {
      interest = Suspicion::Interest::kFollowUp;
    }
  }
  return interest;
}

bool Leader::busy(Instant now) const {
  return suspicion_.pending(now) || interest() == Suspicion::Interest::kUrgent ||
         round_.has_value();
}

void Leader::BeginRound(Instant now) {
  round_ = Round{.number = ++rounds_,
                 .started_at = now,
                 .last_reply_at = now,
                 .queries = std::exchange(queries_, {})};
  pb::Message message;
  pb::Pull& pull = *message.mutable_pull();
  pull.set_round(round_->number);
  pull.set_details(suspicion_.alert(now));
  for (const pb::Focus& focus : suspicion_.BeginPull(now)) *pull.add_focus() = focus;
  for (const History& history : tracker_.histories()) {
    if (history.countdown().running()) pull.set_writes(true);
    for (const History::Held& held : history.held()) AskAbout(held.finding, true, pull);
    for (const pb::Finding& finding : history.report().findings()) {
      if (MayChange(finding) || HasPendingSite(finding)) AskAbout(finding, false, pull);
    }
  }
  for (const auto& [link, follower] : followers_) {
    round_->awaited.insert(link);
    send_(link, message);
  }
}

void Leader::EndRound(Instant now) {
  Round round = *std::exchange(round_, std::nullopt);
  round.snapshot.set_skew_ns((round.last_reply_at - round.started_at).count());
  // A node's own word comes first, and counts.
  wills_.ForEach(0, now, [&](pb::Node will) { *round.snapshot.add_nodes() = std::move(will); });
  roster_.Compare(round.snapshot, now);
  const auto jobs = SplitIntoJobs(round.snapshot);
  tracker_.Update(jobs, now, std::bind_front(&Leader::Advise, this));
  SendReports();
  for (const auto& [link, query] : round.queries) Answer(link, query);
  if (!round.awaited.empty()) return suspicion_.Look();
  for (const auto& job : jobs) TellCoverage(*job);
}

void Leader::OnTiming(const pb::Timing& timing, Instant now) {
  for (const pb::Tally& tally : timing.tallies()) {
    stragglers_.OnTally(tally, now);
    pauses_.OnTally(tally, now);
  }
  for (const pb::Recurrence& recurrence : timing.recurrences()) {
    pauses_.OnRecurrence(recurrence, now);
  }
}

void Leader::Advise(const Job& job, pb::Report& report) {
  pauses_.Advise(job, report);
  stragglers_.Advise(job, report);
  AdviseOnNonfinite(job, report);
}

void Leader::SendReports() {
  for (const History& history : tracker_.histories()) {
    const pb::Report& report = history.report();
    if (IsBlank(report)) continue;
    std::set<uint64_t> nodes;
    for (const pb::Rank& rank : report.ranks()) nodes.insert(rank.node());
    pb::Message message;
    *message.mutable_report() = report;
    for (auto& [link, follower] : followers_) {
      if (nodes.contains(follower.node) && std::exchange(follower.revisions_sent[report.id()],
                                                         report.revision()) != report.revision()) {
        send_(link, message);
      }
    }
  }
}

void Leader::Answer(LinkId link, const pb::Query& query) {
  pb::Message message;
  pb::Answer& answer = *message.mutable_answer();
  answer.set_id(query.id());
  // A job that has ended is shown only if no other has taken its place.
  for (const bool alive : {true, false}) {
    for (const History& history : tracker_.histories()) {
      const pb::Report& report = history.report();
      if (AnyoneAlive(report) == alive && (query.node() == 0 || HasRankOn(report, query.node()))) {
        *answer.add_reports() = report;
      }
    }
    if (!answer.reports().empty()) break;
  }
  send_(link, message);
}

void Leader::TellCoverage(const Job& job) {
  const auto coverage = CoverageOf(job);
  if (!coverage) return;
  std::map<uint64_t, std::vector<uint64_t>> processes_on;
  for (const RankView& rank : job.ranks())
    processes_on[rank.node->id()].push_back(rank.process->id());
  for (const auto& [link, follower] : followers_) {
    const auto processes = processes_on.find(follower.node);
    if (processes == processes_on.end()) continue;
    pb::Message message;
    pb::Coverage& told = *message.mutable_coverage();
    told.set_watched(coverage->watched);
    told.set_size(coverage->size);
    told.set_nodes(coverage->nodes);
    told.set_speak(coverage->recent && follower.node == coverage->speaker);
    told.mutable_processes()->Assign(processes->second.begin(), processes->second.end());
    send_(link, message);
  }
}

}  // namespace hangsight
