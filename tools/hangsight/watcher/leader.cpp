#include "watcher/leader.h"

#include <utility>

#include "diagnosis/coverage.h"
#include "diagnosis/details.h"
#include "diagnosis/divergence.h"
#include "diagnosis/nonfinite.h"
#include "model/findings.h"
#include "watcher/bulletin.h"
#include "watcher/crowd.h"

namespace hangsight {
namespace {

// Nodes that take longer count as unseen in that snapshot.
constexpr Duration kRoundTime = std::chrono::seconds(1);

// The calls that a crowd sends in one snapshot, besides the usual ones.
constexpr int kFocusBudget = 1 << 19;

bool HasRankOn(const pb::Report& report, uint64_t node) {
  return std::any_of(report.ranks().begin(), report.ranks().end(),
                     [node](const pb::Rank& rank) { return rank.node() == node; });
}

bool AnyoneAlive(const pb::Report& report) {
  return std::any_of(report.ranks().begin(), report.ranks().end(),
                     [](const pb::Rank& rank) { return !rank.has_departure(); });
}

bool HasBouts(const pb::Node& node) {
  for (const pb::Process& process : node.processes()) {
    for (const pb::Member& member : process.members()) {
      if (!member.inputs().bouts().empty()) return true;
    }
  }
  return false;
}

// A few processes from each side of a finding.
void AddWitnesses(const pb::Report& report, const pb::Finding& finding, pb::Focus& focus) {
  constexpr int kSides = 4;
  constexpr int kOfEachSide = 16;
  std::set<int> chosen;
  for (int side = 0; side < std::min(finding.groups_size(), kSides); ++side) {
    const auto& ranks = finding.groups(side).ranks();
    for (int i = 0; i < ranks.size(); i += ranks.size() / kOfEachSide + 1) chosen.insert(ranks[i]);
  }
  for (const pb::Rank& rank : report.ranks()) {
    if (chosen.contains(rank.number())) focus.add_witnesses(rank.process());
  }
}

// A new finding gets all the history that there is, to find where the ranks diverged. In a crowd,
// only some give all of it.
void AskAbout(const pb::Report& report, const pb::Finding& finding, bool is_new, bool crowd,
              pb::Pull& pull) {
  constexpr uint64_t kSurroundings = 64;
  pb::Focus& focus = *pull.add_focus() = CallsUpTo(finding.channel(), finding.seq());
  if (MayHaveDiverged(finding)) {
    if (crowd) {
      pb::Focus& call = *pull.add_focus() = focus;
      call.set_first(finding.seq());
      AddWitnesses(report, finding, focus);
    }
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
  if (message.has_attach()) followers_[link] = {.directory = message.attach().directory()};
  const auto follower = followers_.find(link);
  if (follower == followers_.end()) return;
  if (message.has_digest()) suspicion_.OnDigest(link, message.digest(), now);
  if (message.has_will() && wills_.Add(message.will(), now)) suspicion_.OnWill(message.will());
  if (message.has_report()) tracker_.Adopt(message.report());
  if (message.has_roster()) roster_.Adopt(message.roster());
  if (message.has_timing()) OnTiming(message.timing(), now);
  if (message.has_query()) {
    queries_.emplace_back(link, message.query());
    suspicion_.Hurry();
  }
  const pb::PullReply& reply = message.pull_reply();
  if (round_ && reply.round() == round_->number && round_->awaited.erase(link) > 0) {
    follower->second.node = reply.node().id();
    TakeReply(reply.node());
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
  // After a long diagnosis `now` is stale, and a round begun with it would be overdue at once.
  if (round_ && RoundIsOverdue(now)) return EndRound(now);
  if (stragglers_.Assess(now)) suspicion_.Look();
  if (pauses_.Assess(now)) suspicion_.Look();
  if (!round_ && suspicion_.PullDue(interest(), now)) BeginRound(now);
  Brief(successors, now);
}

// A crowd's replies take a while to read, so the round goes on for as long as they keep coming.
bool Leader::RoundIsOverdue(Instant now) const {
  return now - round_->last_reply_at >= kRoundTime ||
         now - round_->started_at >= kRoundTime + 16 * DigestInterval(followers_.size());
}

void Leader::Brief(const std::vector<LinkId>& successors, Instant now) {
  pb::Message roster;
  for (const LinkId link : successors) {
    const auto follower = followers_.find(link);
    if (follower == followers_.end()) continue;
    Follower& successor = follower->second;
    wills_.ForEach(std::exchange(successor.wills_sent, wills_.added()), now, [&](auto will) {
      pb::Message message;
      *message.mutable_will() = std::move(will);
      send_(link, message);
    });
    if (now < roster_due_at_) continue;
    if (std::exchange(successor.roster_sent, roster_.revision()) == roster_.revision()) continue;
    if (!roster.has_roster()) *roster.mutable_roster() = roster_.Describe();
    send_(link, roster);
  }
  // While a crowd gathers, every arrival changes it.
  if (roster.has_roster()) roster_due_at_ = now + RestBetweenPulls(followers_.size());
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
  const bool crowd = IsCrowd(followers_.size());
  pull.set_round(round_->number);
  // A mismatch is always held for a second pull, so a crowd's first can do without.
  pull.set_details(suspicion_.alert(now) && (!crowd || suspicion_.forsaken()));
  for (const pb::Focus& focus : suspicion_.BeginPull(now)) *pull.add_focus() = focus;
  for (const History& history : tracker_.histories()) {
    if (history.countdown().running()) pull.set_writes(true);
    const pb::Report& report = history.report();
    for (const auto& held : history.held()) AskAbout(report, held.finding, true, crowd, pull);
    for (const pb::Finding& finding : report.findings()) {
      if (MayChange(finding) || HasPendingSite(finding))
        AskAbout(report, finding, false, crowd, pull);
    }
  }
  // A crowd's next pull may come after a short grace, too late to see who is saving.
  if (crowd && interest() != Suspicion::Interest::kNone) pull.set_writes(true);
  if (crowd) pull.set_budget(kFocusBudget / (pull.focus_size() + 1) + 1);
  for (const auto& [link, follower] : followers_) {
    round_->awaited.insert(link);
    send_(link, message);
  }
}

// Every node sends the same sites. One copy is enough, except that advice on inputs shows the
// rank's own.
void Leader::TakeReply(const pb::Node& node) {
  pb::Node& copy = *round_->snapshot->add_nodes();
  if (!IsCrowd(followers_.size()) || HasBouts(node)) return copy.CopyFrom(node);
  copy.set_id(node.id());
  copy.set_host(node.host());
  copy.set_now_ns(node.now_ns());
  *copy.mutable_processes() = node.processes();
  if (node.has_policy()) *copy.mutable_policy() = node.policy();
  for (const pb::Site& site : node.sites()) {
    if (round_->sites.contains(site.id())) continue;
    *copy.add_sites() = site;
    if (!site.pending() && !site.frames().empty()) round_->sites.insert(site.id());
  }
}

void Leader::EndRound(Instant now) {
  Round round = *std::exchange(round_, std::nullopt);
  suspicion_.RestUntil(now + RestBetweenPulls(followers_.size()));
  pb::Snapshot& snapshot = *round.snapshot;
  snapshot.set_skew_ns((round.last_reply_at - round.started_at).count());
  // A node's own word comes first, and counts.
  wills_.ForEach(0, now, [&](pb::Node will) { *snapshot.add_nodes() = std::move(will); });
  roster_.Compare(snapshot, now);
  const auto jobs = SplitIntoJobs(snapshot);
  tracker_.Update(jobs, now, std::bind_front(&Leader::Advise, this));
  SendReports(round.awaited);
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

void Leader::SendReports(const std::set<LinkId>& silent) {
  Circulation::Directories present;
  for (const auto& [link, follower] : followers_) {
    if (!silent.contains(link)) present[follower.node] = follower.directory;
  }
  for (const History& history : tracker_.histories()) {
    const pb::Report& report = history.report();
    if (IsBlank(report)) continue;
    Circulation circulation(report, present);
    pb::Message message;
    // Those that save it come first, since a bulletin can end the job.
    for (const bool whole : {true, false}) {
      const std::pair version(report.revision(), whole);
      for (auto& [link, follower] : followers_) {
        if (!circulation.concerns(follower.node) ||
            circulation.gets_whole(follower.node) != whole ||
            std::exchange(follower.reports_sent[report.id()], version) == version) {
          continue;
        }
        if (!whole) *message.mutable_bulletin() = circulation.BulletinFor(follower.node);
        if (whole && !message.has_report()) *message.mutable_report() = report;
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
  for (auto& [link, follower] : followers_) {
    const auto processes = processes_on.find(follower.node);
    if (processes == processes_on.end()) continue;
    pb::Message message;
    pb::Coverage& told = *message.mutable_coverage();
    told.set_watched(coverage->watched);
    told.set_size(coverage->size);
    told.set_nodes(coverage->nodes);
    told.set_speak(coverage->recent && follower.node == coverage->speaker);
    told.mutable_processes()->Assign(processes->second.begin(), processes->second.end());
    const std::string before = std::exchange(follower.coverage_sent, told.SerializeAsString());
    if (!IsCrowd(followers_.size()) || before != follower.coverage_sent) send_(link, message);
  }
}

}  // namespace hangsight
