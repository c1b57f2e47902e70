#pragma once

#include <optional>

#include "watcher/follower.h"
#include "watcher/leader.h"
#include "watcher/membership.h"

namespace hangsight {

// A watcher always follows, and also leads while its membership says so. This takes each message to
// the role that it is for. It has no clock or socket of its own.
class Roles {
 public:
  using Action = std::function<void(Instant now)>;

  // None of these calls back before it returns.
  struct Handlers {
    Leader::Send send;
    std::function<void(Action)> post;  // Runs it soon.
    Action on_pull;                    // Must read the logs.
    std::function<void(const pb::Report&)> on_report;
    std::function<void(const pb::Bulletin&)> on_bulletin = [](const pb::Bulletin&) {};
    std::function<void(const pb::Coverage&)> on_coverage;
    Follower::Annotate annotate;
    Namer name;
  };

  Roles(const pb::Node& identity, Patience patience, const Membership& membership,
        std::list<ProcessLog>& logs, Handlers handlers);

  // As in Follower.
  void set_directory(std::string directory) { follower_.set_directory(std::move(directory)); }

  // As in Leader. It lets a simulation take a few watchers for a crowd.
  void set_largest_small_group(size_t watchers) { largest_small_group_ = watchers; }

  // Each is called after the membership has had the same news. Tick() expects the logs to have been
  // read at `now`.
  void Tick(Instant now);
  void OnMessage(LinkId link, const pb::Message& message, Instant now);
  void OnClosed(LinkId link, Instant now);

  // After Tick(). It is lost if there is no leader.
  void SendTiming(pb::Timing timing);

  // Whether it may be about to report something.
  bool busy(Instant now) const { return leader_ && leader_->busy(now); }
  bool holds_finding() const { return leader_ && leader_->holds_finding(); }

 private:
  void FollowLeader(Instant now);
  void StepDown(Instant now);
  void Lead(Instant now);
  void SendToLeader(const pb::Message& message);
  void SendToFollower(LinkId link, const pb::Message& message);
  void OnLeaderMessage(const pb::Message& message, Instant now);

  const uint64_t id_;
  const Patience patience_;
  const Membership& membership_;
  const Handlers handlers_;
  size_t largest_small_group_ = kLargestSmallGroup;
  Follower follower_;
  std::optional<Leader> leader_;
  std::optional<LinkId> attached_to_;
  std::map<LinkId, pb::Message> queries_;  // Each with its link as its id.
  Instant now_{};                          // Of the event in hand.
};

}  // namespace hangsight
