#include "watcher/watcher.h"

#include <spdlog/fmt/fmt.h>
#include <sys/utsname.h>

#include <ctime>
#include <random>
#include <thread>
#include <tuple>

#include "hangsight/dither.h"
#include "hangsight/listener.h"
#include "report/saved.h"
#include "watcher/stamps.h"

namespace hangsight {
namespace {

using namespace std::chrono_literals;

pb::Policy PolicyFrom(const Settings& settings) {
  pb::Policy policy;
  if (settings.action == Action::kStop) policy.set_response(pb::Policy::STOP);
  if (settings.action == Action::kError) policy.set_response(pb::Policy::ERROR);
  policy.set_grace_ns(settings.grace.count());
  policy.set_hardware_limit_ns(settings.hardware_limit.value_or(Duration()).count());
  policy.set_stall_limit_ns(settings.stall_limit.value_or(Duration()).count());
  return policy;
}

pb::Node NewIdentity(const Settings& settings) {
  pb::Node node;
  *node.mutable_policy() = PolicyFrom(settings);
  std::random_device random;
  node.set_id(std::uniform_int_distribution<uint64_t>(1)(random));
  utsname system{};
  uname(&system);
  node.set_host(system.nodename);
  return node;
}

}  // namespace

Watcher::Watcher(Loop& loop, WatcherOptions options, Settings settings, int listener)
    : loop_(loop),
      options_(std::move(options)),
      settings_(std::move(settings)),
      identity_(NewIdentity(settings_)),
      mesh_(loop, identity_.id(), settings_.ports,
            {[this](LinkId link, const pb::Message& message) {
               roles_.OnMessage(link, message, Now());
             },
             [this](LinkId link) { roles_.OnClosed(link, Now()); },
             std::bind_front(&Watcher::NameOwner, this)}),
      ranks_(loop, listener,
             {.on_listener = std::bind_front(&Mesh::ListenAndShare, &mesh_),
              .on_contact = [this](const Contact& contact) { mesh_.Learn(contact); },
              .on_departure =
                  [this] {
                    pace_.OnDeparture(Now());
                    ScheduleTick(0ms);
                  },
              .on_former_contact = std::bind_front(&Watcher::ListenAgain, this)}),
      annotator_(ranks_),
      console_(loop, ranks_, settings_.supervisor),
      announcer_(loop, {identity_.id(), identity_.host(), options_.directory}, console_,
                 std::bind_front(&Watcher::OnAnnounced, this)),
      enforcer_(settings_.action, ranks_, announcer_, console_),
      hook_(settings_.on_finding, options_.workdir, identity_.id(),
            std::bind_front(&Watcher::Warn, this)),
      coverage_notice_(settings_.log_level == LogLevel::kInfo),
      roles_(identity_,
             Patience(settings_.warn_after).Within(settings_.hardware_limit, settings_.stall_limit),
             mesh_.membership(), ranks_.logs(),
             {.send = std::bind_front(&Mesh::Send, &mesh_),
              .post =
                  [this](Roles::Action action) {
                    loop_.Post([action = std::move(action)] { action(Now()); });
                  },
              .on_pull =
                  [this](Instant now) {
                    Refresh(now);
                    pace_.OnPull(now);
                  },
              .on_report = std::bind_front(&Announcer::OnReport, &announcer_),
              .on_bulletin = std::bind_front(&Announcer::OnBulletin, &announcer_),
              .on_coverage = std::bind_front(&Watcher::OnCoverage, this),
              .annotate = std::bind_front(&Annotator::Annotate, &annotator_),
              .name = std::bind_front(&Watcher::Name, this)}),
      pace_(Now()) {
  roles_.set_directory(options_.directory);
  const int queries = OpenLocalListener(options_.socket + std::string(control::kQuerySuffix));
  if (queries >= 0) mesh_.Listen({}, queries);
  if (settings_.address) {
    meeting_point_.emplace(loop, mesh_, *settings_.address, settings_.token,
                           std::bind_front(&Watcher::Warn, this));
  }
  if (settings_.metrics) {
    metrics_.emplace(loop, *settings_.metrics, options_.job, ranks_.logs(),
                     std::bind_front(&Watcher::Warn, this));
  }
  // The default goes unchecked: a healthy job in a read-only directory should stay silent.
  if (!settings_.directory.empty()) {
    std::thread([this] {
      const std::error_code error = CheckWritable(options_.directory);
      if (!error) return;
      loop_.Post([this, error] {
        Warn(fmt::format("cannot write to HANGSIGHT_DIR {} ({}); findings will only be printed",
                         Printable(options_.directory), error.message()));
      });
    }).detach();
  }
  ScheduleTick(0ms);
}

void Watcher::NameOwner(pb::Key& key) {
  key.set_job(options_.job);
  for (const ProcessLog& log : ranks_.logs()) {
    if (!log.departure()) key.add_pids(log.pid());
  }
}

void Watcher::Warn(const std::string& text) {
  console_.Print("hangsight: " + text + "\n");
}

void Watcher::ScheduleTick(Duration delay) {
  tick_ = loop_.After(delay, [this] { Tick(); });
}

void Watcher::Tick() {
  const Instant now = Now();
  Refresh(now);
  pace_.OnStir(LastStir(ranks_.logs()));
  ScheduleTick(Dithered(pace_.NextTick(roles_.holds_finding(), now), now));
  mesh_.Tick(now);
  roles_.Tick(now);
  if (auto timing = timekeeper_.Next(ranks_.logs(), now)) roles_.SendTiming(std::move(*timing));
  ranks_.Share(mesh_.ContactsForShims());
  for (const pb::Coverage& coverage : coverage_notice_.TakeSettled(now)) Tell(coverage);
  hook_.Tick();
  console_.Flush();
  enforcer_.Tick(now);
  if (ranks_.anyone_alive()) pace_.OnAlive(now);
  if (pace_.Finished(CurrentErrand(now), now)) loop_.Stop();
}

void Watcher::Refresh(Instant now) {
  ranks_.Read(now);
  annotator_.Tick();
  for (const Contact& contact : TakeStamps(ranks_.logs())) mesh_.Learn(contact);
}

// The others may know no other address of this node. If the port is taken, it is most likely a
// shim's, which hands it over itself.
void Watcher::ListenAgain(Contact contact) {
  const int socket = OpenListener(contact, {contact.port, contact.port});
  // The first listener on an interface stays open with no owner.
  if (socket >= 0) std::ignore = mesh_.ListenAndShare(contact, socket);
}

void Watcher::OnAnnounced(const pb::Report& report, const std::string& verdict) {
  if (std::exchange(verdicts_[report.id()], verdict) != verdict) {
    std::string all;
    for (const auto& [job, text] : verdicts_) all += text;
    termination_log_.Update(all);
  }
  if (metrics_) metrics_->OnReport(report);
  hook_.OnReport(report);
  enforcer_.OnReport(report, verdict, Now());
}

void Watcher::OnCoverage(const pb::Coverage& coverage) {
  if (!coverage_notice_.Hold(coverage, Now())) Tell(coverage);
}

void Watcher::Tell(const pb::Coverage& coverage) {
  const auto& processes = coverage.processes();
  console_.Print(coverage_notice_.NewsIn(coverage), {processes.begin(), processes.end()});
}

void Watcher::Name(pb::Report& report) const {
  const auto now = std::chrono::system_clock::now();
  const std::time_t seconds = std::chrono::system_clock::to_time_t(now);
  std::tm local{};
  std::array<char, 32> time{};
  std::strftime(time.data(), time.size(), "%Y%m%dT%H%M%S", localtime_r(&seconds, &local));
  const pb::Rank& first = report.ranks(0);
  // One launcher can hold several jobs, and one cause can fail them in the same second.
  report.set_name(fmt::format(
      "{}-{}-{:04x}",
      options_.job.empty() ? fmt::format("{}-{}", first.host(), first.pid()) : options_.job,
      time.data(), report.id() & 0xFFFF));
  report.set_found_at_ms(
      std::chrono::duration_cast<std::chrono::milliseconds>(now.time_since_epoch()).count());
}

Pace::Errand Watcher::CurrentErrand(Instant now) {
  if (announcer_.busy()) return Pace::Errand::kSaving;
  const bool talking = roles_.busy(now) || console_.busy() || !mesh_.flushed();
  return talking ? Pace::Errand::kTalking : Pace::Errand::kNone;
}

}  // namespace hangsight
