#include "cli/live.h"

#include <fstream>
#include <list>
#include <set>

#include "hangsight/control.h"
#include "net/cipher.h"
#include "net/link.h"
#include "watcher/wire.pb.h"

namespace hangsight {
namespace {

constexpr Duration kTimeToAnswer = std::chrono::seconds(8);

// Puts one question to several watchers at once.
class Survey {
 public:
  explicit Survey(Loop& loop) : loop_(loop) {}

  template <typename Dial>
  void Ask(bool own_jobs_only, Dial dial) {
    std::unique_ptr<Link>& link = links_.emplace_back();
    const auto on_message = [this, &link](std::string_view bytes) {
      pb::Message message;
      if (!message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) return;
      if (!message.has_answer()) return;
      answered_ = true;
      for (const pb::Report& report : message.answer().reports()) Add(report);
      Finish(link);
    };
    const auto on_close = [this, &link](std::error_code reason) {
      if (failure_ != std::errc::permission_denied) failure_ = reason;
      Finish(link);
    };
    link = dial(Link::Handlers{.on_message = on_message, .on_close = on_close});
    pb::Message message;
    message.mutable_query()->set_node(own_jobs_only ? 1 : 0);
    link->Send(message.SerializeAsString());
  }

  // `subject` is whoever was asked.
  std::vector<pb::Report> Collect(const std::string& subject) {
    const Subscription deadline = loop_.After(kTimeToAnswer, [this] { loop_.Stop(); });
    loop_.Run();
    if (!reports_.empty()) return std::move(reports_);
    if (answered_) throw std::runtime_error(subject + " has not seen a communicator yet");
    if (failure_ == std::errc::permission_denied) {
      throw std::runtime_error(subject + " rejected HANGSIGHT_TOKEN, or is not hangsight");
    }
    throw std::runtime_error(subject + " did not answer: " + failure_.message());
  }

 private:
  // A job can have several watchers on one host.
  void Add(const pb::Report& report) {
    bool known = false;
    for (const pb::Rank& rank : report.ranks()) known |= processes_.contains(rank.process());
    for (const pb::Rank& rank : report.ranks()) processes_.insert(rank.process());
    if (!known) reports_.push_back(report);
  }

  void Finish(std::unique_ptr<Link>& link) {
    link = nullptr;
    if (++finished_ == links_.size()) loop_.Stop();
  }

  Loop& loop_;
  std::list<std::unique_ptr<Link>> links_;
  size_t finished_ = 0;
  bool answered_ = false;
  std::error_code failure_ = std::make_error_code(std::errc::timed_out);
  std::set<uint64_t> processes_;
  std::vector<pb::Report> reports_;
};

std::set<std::string> QuerySockets() {
  std::set<std::string> names;
  std::ifstream sockets("/proc/net/unix");
  for (std::string line; std::getline(sockets, line);) {
    const size_t at = line.find(" @" + control::SocketPrefix());
    if (at != std::string::npos && line.ends_with(control::kQuerySuffix)) {
      names.insert(line.substr(at + 2));
    }
  }
  return names;
}

}  // namespace

std::vector<pb::Report> LocalJobs() {
  const std::set<std::string> sockets = QuerySockets();
  if (sockets.empty()) {
    throw std::runtime_error(
        "no job of yours is being watched on this host; for one that has ended, name its reports: "
        "hangsight dump hangsight-reports");
  }
  Loop loop;
  Survey survey(loop);
  for (const std::string& name : sockets) {
    survey.Ask(true, [&](Link::Handlers on) { return Link::DialLocal(loop, name, std::move(on)); });
  }
  return survey.Collect("the watcher on this host");
}

std::vector<pb::Report> RemoteJobs(const HostPort& address, const std::string& token) {
  Loop loop;
  std::vector<Contact> contacts;
  loop.Resolve(address, [&](std::vector<Contact> found) {
    contacts = std::move(found);
    loop.Stop();
  });
  loop.Run();
  if (contacts.empty()) throw std::runtime_error("cannot resolve " + Printable(address.host));
  const Secret secret = SecretFromToken(token);
  Survey survey(loop);
  for (Contact& contact : contacts) {
    contact.secret = secret;
    survey.Ask(false, [&](Link::Handlers on) { return Link::Dial(loop, contact, std::move(on)); });
  }
  return survey.Collect(Printable(address.host) + ":" + std::to_string(address.port));
}

}  // namespace hangsight
