#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>

#include "diagnosis/tracker.h"
#include "watcher/arena.h"
#include "watcher/link_id.h"
#include "watcher/pauses.h"
#include "watcher/roster.h"
#include "watcher/stragglers.h"
#include "watcher/suspicion.h"
#include "watcher/wills.h"

namespace hangsight {

// The part of the one watcher that diagnoses. It holds only what its followers can send again, and
// has no clock or socket of its own.
class Leader {
 public:
  using Send = std::function<void(LinkId, const pb::Message&)>;

  Leader(Patience patience, Namer namer, Send send);

  void OnMessage(LinkId link, const pb::Message& message, Instant now);
  void OnFollowerLost(LinkId link, Instant now);

  // Followers that would lead next get a copy of the roster and of every will.
  void Tick(const std::vector<LinkId>& successors, Instant now);

  // What followers that have left cannot send again.
  const Wills& wills() const { return wills_; }
  const Roster& roster() const { return roster_; }

  // Whether it may be about to report something.
  bool busy(Instant now) const;
  bool holds_finding() const { return interest() == Suspicion::Interest::kUrgent; }

 private:
  struct Follower {
    uint64_t node = 0;
    std::string directory;
    uint64_t wills_sent = 0;
    uint64_t roster_sent = 0;
    // By report: its revision, and whether it went whole.
    std::map<uint64_t, std::pair<uint64_t, bool>> reports_sent;
    std::string coverage_sent;
  };

  struct Round {
    uint64_t number = 0;
    Instant started_at{};
    Instant last_reply_at{};
    std::set<LinkId> awaited;
    std::set<uint64_t> sites;  // Those that the snapshot has in full.
    std::unique_ptr<Arena> arena = std::make_unique<Arena>(Arena::Use::kSnapshot);
    pb::Snapshot* snapshot = &arena->Make<pb::Snapshot>();
    std::vector<std::pair<LinkId, pb::Query>> queries;
  };

  Suspicion::Interest interest() const;
  void Brief(const std::vector<LinkId>& successors, Instant now);
  bool RoundIsOverdue(Instant now) const;
  void BeginRound(Instant now);
  void TakeReply(const pb::Node& node);
  void EndRound(Instant now);
  void OnTiming(const pb::Timing& timing, Instant now);
  void Advise(const Job& job, pb::Report& report);
  void SendReports(const std::set<LinkId>& silent);
  void Answer(LinkId link, const pb::Query& query);
  void TellCoverage(const Job& job);

  const Send send_;
  Tracker tracker_;
  Suspicion suspicion_;
  Stragglers stragglers_;
  Pauses pauses_;
  Wills wills_;
  Roster roster_;
  std::map<LinkId, Follower> followers_;
  std::vector<std::pair<LinkId, pb::Query>> queries_;
  std::optional<Round> round_;
  uint64_t rounds_ = 0;
  Instant roster_due_at_{};
};

}  // namespace hangsight
