#include "watcher/roles.h"

#include "watcher/crowd.h"

namespace hangsight {

Roles::Roles(const pb::Node& identity, Patience patience, const Membership& membership,
             std::list<ProcessLog>& logs, Handlers handlers)
    : id_(identity.id()),
      patience_(patience),
      membership_(membership),
      handlers_(std::move(handlers)),
      follower_(identity, patience, logs, std::bind_front(&Roles::SendToLeader, this),
                handlers_.annotate) {}

void Roles::Tick(Instant now) {
  FollowLeader(now);
  follower_.set_digest_interval(DigestInterval(membership_.crowd()));
  follower_.Tick(now);
  Lead(now);
}

void Roles::FollowLeader(Instant now) {
  now_ = now;
  const LinkId link = membership_.leader_link();
  if (attached_to_ == link) return;
  attached_to_ = link;
  if (leader_) StepDown(now);
  if (link == kSelf) {
    leader_.emplace(patience_, handlers_.name, std::bind_front(&Roles::SendToFollower, this),
                    largest_small_group_);
  }
  follower_.Attach(now);
  for (const auto& [asker, query] : queries_) SendToLeader(query);
}

void Roles::StepDown(Instant now) {
  leader_->wills().ForEach(0, now, [&](const pb::Node& will) { follower_.Keep(will, now); });
  follower_.Keep(leader_->roster().Describe());
  leader_.reset();
}

void Roles::Lead(Instant now) {
  // A view of one node, just before it meets the rest, would only mislead.
  if (leader_ && !membership_.meeting(now)) leader_->Tick(membership_.Successors(), now);
}

void Roles::SendTiming(pb::Timing timing) {
  pb::Message message;
  *message.mutable_timing() = std::move(timing);
  SendToLeader(message);
}

void Roles::SendToLeader(const pb::Message& message) {
  if (!leader_) {
    if (attached_to_) handlers_.send(*attached_to_, message);
  } else if (message.has_pull_reply()) {
    // The round's skew has to include the time that the reply took to make.
    handlers_.post([this, message](Instant now) {
      if (leader_) leader_->OnMessage(kSelf, message, now);
    });
  } else {
    leader_->OnMessage(kSelf, message, now_);
  }
}

void Roles::SendToFollower(LinkId link, const pb::Message& message) {
  if (link != kSelf) return handlers_.send(link, message);
  handlers_.post([this, message](Instant now) {
    if (leader_) OnLeaderMessage(message, now);
  });
}

void Roles::OnMessage(LinkId link, const pb::Message& message, Instant now) {
  FollowLeader(now);
  if (link == attached_to_) return OnLeaderMessage(message, now);
  if (leader_ && membership_.follows_us(link)) {
    leader_->OnMessage(link, message, now);
    if (message.digest().has_more_left() || message.digest().look()) Lead(now);
  } else if (message.has_query()) {
    pb::Message& query = queries_[link] = message;
    query.mutable_query()->set_id(link);
    if (message.query().node() != 0) query.mutable_query()->set_node(id_);
    SendToLeader(query);
  } else if (leader_) {
    leader_->OnFollowerLost(link, now);
  }
}

void Roles::OnLeaderMessage(const pb::Message& message, Instant now) {
  if (message.has_pull()) {
    handlers_.on_pull(now);
    follower_.OnPull(message.pull(), now);
  } else if (message.has_will()) {
    follower_.Keep(message.will(), now);
  } else if (message.has_roster()) {
    follower_.Keep(message.roster());
  } else if (message.has_report()) {
    for (const pb::Report& report : follower_.Keep(message.report())) handlers_.on_report(report);
  } else if (message.has_bulletin()) {
    for (const pb::Bulletin& shown : follower_.Keep(message.bulletin()))
      handlers_.on_bulletin(shown);
  } else if (message.has_coverage()) {
    handlers_.on_coverage(message.coverage());
  } else if (message.has_answer() && queries_.erase(message.answer().id()) > 0) {
    handlers_.send(message.answer().id(), message);
  }
}

void Roles::OnClosed(LinkId link, Instant now) {
  queries_.erase(link);
  if (leader_) leader_->OnFollowerLost(link, now);
  FollowLeader(now);
}

}  // namespace hangsight
