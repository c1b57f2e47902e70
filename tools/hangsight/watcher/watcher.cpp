#include "watcher/watcher.h"

#include <spdlog/fmt/fmt.h>
#include <sys/utsname.h>

#include <ctime>
#include <random>
#include <thread>

#include "report/saved.h"

namespace hangsight {
namespace {

using namespace std::chrono_literals;

constexpr Duration kTick = 40ms;

// After a death, the launcher soon kills the ranks that could print about it.
constexpr Duration kHurriedTick = 5ms;
constexpr Duration kHurryTime = 200ms;

// After the last rank: time for the leader's last word, and a limit on waiting for anything.
constexpr Duration kLinger = 150ms;
constexpr Duration kLongestLinger = 2s;
constexpr Duration kLongestSave = 60s;

pb::Node NewIdentity() {
  pb::Node node;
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
      identity_(NewIdentity()),
      mesh_(
          loop, identity_.id(), settings_.ports,
          {std::bind_front(&Watcher::OnMessage, this), std::bind_front(&Watcher::OnClosed, this)}),
      ranks_(loop, listener,
             {.on_listener = std::bind_front(&Mesh::ListenAndShare, &mesh_),
              .on_contact = [this](const Contact& contact) { mesh_.Learn(contact); },
              .on_departure =
                  [this] {
                    needed_at_ = departed_at_ = Now();
                    ScheduleTick(0ms);
                  }}),
      annotator_(ranks_),
      console_(loop, ranks_, settings_.supervisor),
      announcer_(loop, {identity_.id(), identity_.host(), options_.directory}, console_),
      coverage_notice_(settings_.log_level == LogLevel::kInfo),
      follower_(identity_, Patience(settings_.warn_after), ranks_.logs(),
                std::bind_front(&Watcher::SendToLeader, this),
                std::bind_front(&Annotator::Annotate, &annotator_)),
      needed_at_(Now()) {
  const int queries = OpenLocalListener(options_.socket + std::string(control::kQuerySuffix));
  if (queries >= 0) mesh_.Listen({}, queries);
  if (settings_.address) {
    meeting_point_.emplace(loop, mesh_, *settings_.address, settings_.token,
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

void Watcher::Warn(const std::string& text) {
  console_.Print("hangsight: " + text + "\n");
}

void Watcher::ScheduleTick(Duration delay) {
  tick_ = loop_.After(delay, [this] { Tick(); });
}

void Watcher::Tick() {
  const Instant now = Now();
  ScheduleTick(now - departed_at_ < kHurryTime ? kHurriedTick : kTick);
  Refresh(now);
  mesh_.Tick(now);
  FollowLeader(now);
  follower_.Tick(now);
  ranks_.Share(mesh_.ContactsForShims());
  console_.Flush();
  Lead(now);
  if (Finished(now)) loop_.Stop();
}

void Watcher::Refresh(Instant now) {
  ranks_.Read(now);
  annotator_.Tick();
  std::set<std::pair<uint64_t, uint32_t>> stamps;
  for (ProcessLog& log : ranks_.logs()) {
    for (const auto& [serial, member] : log.members()) {
      if (!member.info.meeting_point.valid()) continue;
      stamps.emplace(log.id(), serial);
      if (!stamps_read_.contains({log.id(), serial})) mesh_.Learn(member.info.meeting_point);
    }
  }
  stamps_read_ = std::move(stamps);
}

void Watcher::FollowLeader(Instant now) {
  const LinkId link = mesh_.membership().leader_link();
  if (attached_to_ == link) return;
  attached_to_ = link;
  leader_.reset();
  if (link == kSelf) {
    leader_.emplace(Patience(settings_.warn_after), std::bind_front(&Watcher::Name, this),
                    [this](LinkId follower, const pb::Message& message) {
                      if (follower != kSelf) return mesh_.Send(follower, message);
                      loop_.Post([this, message] {
                        if (leader_) OnLeaderMessage(message, Now());
                      });
                    });
  }
  follower_.Attach(now);
  for (const auto& [asker, query] : queries_) SendToLeader(query);
}

void Watcher::Lead(Instant now) {
  // A view of one node, just before it meets the rest, would only mislead.
  const Membership& membership = mesh_.membership();
  if (leader_ && !membership.meeting(now)) leader_->Tick(membership.Successors(), now);
}

void Watcher::SendToLeader(const pb::Message& message) {
  if (leader_) {
    leader_->OnMessage(kSelf, message, Now());
  } else if (attached_to_) {
    mesh_.Send(*attached_to_, message);
  }
}

void Watcher::OnMessage(LinkId link, const pb::Message& message) {
  const Instant now = Now();
  FollowLeader(now);
  if (link == attached_to_) return OnLeaderMessage(message, now);
  if (leader_ && mesh_.membership().follows_us(link)) {
    leader_->OnMessage(link, message, now);
    if (message.digest().has_left() || message.digest().look()) Lead(now);
  } else if (message.has_query()) {
    pb::Message& query = queries_[link] = message;
    query.mutable_query()->set_id(link);
    if (message.query().node() != 0) query.mutable_query()->set_node(identity_.id());
    SendToLeader(query);
  } else if (leader_) {
    leader_->OnFollowerLost(link, now);
  }
}

void Watcher::OnLeaderMessage(const pb::Message& message, Instant now) {
  if (message.has_pull()) {
    Refresh(now);
    follower_.OnPull(message.pull(), now);
    // A leader that is looking may have a report for us to save.
    needed_at_ = std::max(needed_at_, std::min(now, departed_at_ + kLongestLinger / 2));
  } else if (message.has_will()) {
    follower_.Keep(message.will(), now);
  } else if (message.has_roster()) {
    follower_.Keep(message.roster());
  } else if (message.has_report()) {
    follower_.Keep(message.report());
    announcer_.OnReport(message.report());
  } else if (message.has_coverage()) {
    const auto& processes = message.coverage().processes();
    console_.Print(coverage_notice_.NewsIn(message.coverage()),
                   {processes.begin(), processes.end()});
  } else if (message.has_answer() && queries_.erase(message.answer().id()) > 0) {
    mesh_.Send(message.answer().id(), message);
  }
}

void Watcher::OnClosed(LinkId link) {
  const Instant now = Now();
  queries_.erase(link);
  if (leader_) leader_->OnFollowerLost(link, now);
  FollowLeader(now);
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

bool Watcher::Finished(Instant now) {
  if (ranks_.anyone_alive()) needed_at_ = now;
  if (announcer_.busy()) return now - needed_at_ > kLongestSave;
  const bool busy = (leader_ && leader_->busy(now)) || console_.busy() || !mesh_.flushed();
  return now - needed_at_ > (busy ? kLongestLinger : kLinger);
}

}  // namespace hangsight
