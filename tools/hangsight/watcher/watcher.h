#pragma once

#include <optional>
#include <string>

#include "watcher/annotator.h"
#include "watcher/announcer.h"
#include "watcher/console.h"
#include "watcher/coverage_notice.h"
#include "watcher/enforcer.h"
#include "watcher/hook.h"
#include "watcher/last_words.h"
#include "watcher/local_ranks.h"
#include "watcher/meeting_point.h"
#include "watcher/mesh.h"
#include "watcher/metrics.h"
#include "watcher/options.h"
#include "watcher/pace.h"
#include "watcher/roles.h"
#include "watcher/timekeeper.h"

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
  void ListenAgain(Contact contact);
  void OnAnnounced(const pb::Report& report, const std::string& verdict);
  void OnCoverage(const pb::Coverage& coverage);
  void Tell(const pb::Coverage& coverage);
  void Name(pb::Report& report) const;
  void NameOwner(pb::Key& key);
  void Warn(const std::string& text);
  Pace::Errand CurrentErrand(Instant now);

  Loop& loop_;
  const WatcherOptions options_;
  const Settings settings_;
  const pb::Node identity_;
  Mesh mesh_;
  LocalRanks ranks_;
  Annotator annotator_;
  Timekeeper timekeeper_{annotator_.symboliser(), std::bind_front(&LocalRanks::MemoryOf, &ranks_)};
  Console console_;
  Announcer announcer_;
  Enforcer enforcer_;
  Hook hook_;
  CoverageNotice coverage_notice_;
  Roles roles_;
  Pace pace_;
  std::optional<MeetingPoint> meeting_point_;
  std::optional<Metrics> metrics_;
  std::map<uint64_t, std::string> verdicts_;  // By job.
  TerminationLog termination_log_{settings_.termination_log};
  Subscription tick_;
};

}  // namespace hangsight
