#pragma once

#include <optional>
#include <string>

#include "watcher/annotator.h"
#include "watcher/announcer.h"
#include "watcher/console.h"
#include "watcher/coverage_notice.h"
#include "watcher/follower.h"
#include "watcher/leader.h"
#include "watcher/local_ranks.h"
#include "watcher/meeting_point.h"
#include "watcher/mesh.h"
#include "watcher/options.h"

namespace hangsight {

// Connects a watcher's parts to each other and to the clock. Stops the loop when its ranks are
// gone.
class Watcher {
 public:
  // Takes `listener`, the socket that shims connect to, over.
  Watcher(Loop& loop, WatcherOptions options, Settings settings, int listener);

 private:
  void Tick();
  void ScheduleTick(Duration delay);
  void Refresh(Instant now);
  void FollowLeader(Instant now);
  void OnMessage(LinkId link, const pb::Message& message);
  void OnLeaderMessage(const pb::Message& message, Instant now);
  void OnClosed(LinkId link);
  void SendToLeader(const pb::Message& message);
  void Lead(Instant now);
  void Name(pb::Report& report) const;
  void Warn(const std::string& text);
  bool Finished(Instant now);

  Loop& loop_;
  const WatcherOptions options_;
  const Settings settings_;
  const pb::Node identity_;
  Mesh mesh_;
  LocalRanks ranks_;
  Annotator annotator_;
  Console console_;
  Announcer announcer_;
  CoverageNotice coverage_notice_;
  Follower follower_;
  std::optional<Leader> leader_;
  std::optional<MeetingPoint> meeting_point_;

  std::optional<LinkId> attached_to_;
  std::map<LinkId, pb::Message> queries_;  // Each with its link as its id.
  std::set<std::pair<uint64_t, uint32_t>> stamps_read_;
  Subscription tick_;
  Instant departed_at_{};
  Instant needed_at_;
};

}  // namespace hangsight
