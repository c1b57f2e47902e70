#include "cli/supervisor.h"

#include <iostream>
#include <random>

#include "hangsight/control.h"
#include "watcher/wire.pb.h"

namespace hangsight {
namespace {

// Watchers leave soon after their ranks, but ranks can outlive the command.
constexpr Duration kTimeToConclude = std::chrono::seconds(3);

std::string NewSocketName() {
  std::random_device random;
  return control::SocketPrefix() + "run/" +
         std::to_string(std::uniform_int_distribution<uint64_t>()(random));
}

int Listen(const std::string& name) {
  const int fd = OpenLocalListener(name);
  if (fd < 0) throw std::system_error(errno, std::generic_category(), "cannot open a socket");
  return fd;
}

}  // namespace

Supervisor::Supervisor(Loop& loop)
    : loop_(loop),
      socket_name_(NewSocketName()),
      acceptor_(loop, Listen(socket_name_), [this](int fd) { Accept(fd); }) {}

// A shim only knocks, to show that there is a rank.
void Supervisor::Accept(int fd) {
  attached_ |= control::PeerOfSameUser(fd) >= 0;
  const auto link = links_.emplace(links_.end());
  const auto opened = std::make_shared<bool>();
  const auto on_close = [this, link, opened](std::error_code) {
    // After an elastic restart, it is the new ranks that decide how the command ends.
    if (!*opened) status_ = 0;
    links_.erase(link);
    if (concluding_ && watchers_done()) loop_.Stop();
  };
  *link = Link::Serve(loop_, fd, Secret(),
                      {[this, opened] { *opened = heard_watcher_ = true; },
                       [this](std::string_view bytes) { OnMessage(bytes); }, on_close});
}

void Supervisor::OnMessage(std::string_view bytes) {
  pb::Message message;
  if (!message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) return;
  if (const pb::Verdict& verdict = message.verdict(); verdict.status() != 0) {
    status_ = verdict.status();
  } else if (message.has_verdict()) {
    verdicts_[verdict.job()] = verdict.text();
  }
  // The verdict is about to say it.
  const auto standing = [](const auto& entry) { return !entry.second.empty(); };
  if (concluding_ && std::any_of(verdicts_.begin(), verdicts_.end(), standing)) return;
  std::cerr << message.notice().text();
}

void Supervisor::Conclude() {
  concluding_ = true;
  acceptor_.Drain();
  if (attached_ && !watchers_done()) {
    const Subscription deadline = loop_.After(kTimeToConclude, [this] { loop_.Stop(); });
    loop_.Run();
  }
  for (const auto& [job, text] : verdicts_) std::cerr << text;
}

}  // namespace hangsight
