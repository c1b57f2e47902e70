#include "cli/live.h"

#include <spdlog/fmt/fmt.h>
#include <spdlog/fmt/ranges.h>

#include <fstream>
#include <iostream>
#include <list>
#include <set>
#include <thread>

#include "hangsight/control.h"
#include "net/cipher.h"
#include "net/link.h"

namespace hangsight {
namespace {

constexpr Duration kTimeToAnswer = std::chrono::seconds(8);
constexpr const char* kLocalWatcher = "the watcher on this host";

// Puts one question to several watchers at once.
class Survey {
 public:
  Survey(Loop& loop, pb::Message question) : loop_(loop), question_(std::move(question)) {}

  template <typename Dial>
  void Ask(Dial dial) {
    std::unique_ptr<Link>& link = links_.emplace_back();
    const auto on_message = [this, &link](std::string_view bytes) {
      pb::Message message;
      if (!message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) return;
      if (!message.has_answer() && !message.has_key()) return;
      answers_.push_back(std::move(message));
      Finish(link);
    };
    const auto on_close = [this, &link](std::error_code reason) {
      if (failure_ != std::errc::permission_denied) failure_ = reason;
      Finish(link);
    };
    link = dial(Link::Handlers{.on_message = on_message, .on_close = on_close});
    link->Send(question_.SerializeAsString());
  }

  // `subject` is whoever was asked.
  std::vector<pb::Message> Collect(const std::string& subject) {
    const Subscription deadline = loop_.After(kTimeToAnswer, [this] { loop_.Stop(); });
    loop_.Run();
    if (!answers_.empty()) return std::move(answers_);
    if (failure_ == std::errc::permission_denied) {
      throw std::runtime_error(subject +
                               " rejected HANGSIGHT_TOKEN, or is not hangsight; run hangsight "
                               "token on a node of the job for a fresh address and key");
    }
    throw std::runtime_error(subject + " did not answer: " + failure_.message() +
                             "; if the job has ended, try hangsight dump hangsight-reports");
  }

  bool incomplete() const { return finished_ < links_.size(); }

 private:
  void Finish(std::unique_ptr<Link>& link) {
    link = nullptr;
    if (++finished_ == links_.size()) loop_.Stop();
  }

  Loop& loop_;
  const pb::Message question_;
  std::list<std::unique_ptr<Link>> links_;
  size_t finished_ = 0;
  std::error_code failure_ = std::make_error_code(std::errc::timed_out);
  std::vector<pb::Message> answers_;
};

pb::Message Question(const pb::Query& query, bool own_jobs_only) {
  pb::Message message;
  *message.mutable_query() = query;
  message.mutable_query()->set_node(own_jobs_only ? 1 : 0);
  return message;
}

std::vector<pb::Report> JobsIn(const std::vector<pb::Message>& answers,
                               const std::string& subject) {
  std::set<uint64_t> processes;
  std::vector<pb::Report> reports;
  for (const pb::Message& message : answers) {
    for (const pb::Report& report : message.answer().reports()) {
      // A job can have several watchers on one host.
      bool known = false;
      for (const pb::Rank& rank : report.ranks()) known |= processes.contains(rank.process());
      for (const pb::Rank& rank : report.ranks()) processes.insert(rank.process());
      if (!known) reports.push_back(report);
    }
  }
  if (reports.empty())
    throw std::runtime_error(
        subject + " has not seen a communicator yet; try again once the job has begun its init");
  return reports;
}

// A rank makes its watcher's socket and goes on, so a job can be at work before its watcher is.
struct WatcherSockets {
  WatcherSockets() {
    const std::string prefix = control::SocketPrefix();
    std::set<std::string> others;
    std::ifstream sockets("/proc/net/unix");
    for (std::string line; std::getline(sockets, line);) {
      const size_t at = line.find(" @" + prefix);
      if (at == std::string::npos) continue;
      const std::string name = line.substr(at + 2);
      if (name.ends_with(control::kQuerySuffix)) queries.insert(name);
      if (name.find('/', prefix.size()) == std::string::npos) others.insert(name);
    }
    starting = std::any_of(others.begin(), others.end(), [&](const std::string& name) {
      return !queries.contains(name + std::string(control::kQuerySuffix));
    });
  }

  std::set<std::string> queries;
  bool starting = false;
};

std::set<std::string> QuerySockets() {
  const Instant deadline = Now() + kTimeToAnswer;
  for (;;) {
    WatcherSockets sockets;
    if (!sockets.starting || Now() >= deadline) return std::move(sockets.queries);
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

// `advice` is for when there are none.
std::vector<pb::Message> AskLocalWatchers(pb::Message question, const std::string& advice) {
  const std::set<std::string> sockets = QuerySockets();
  if (sockets.empty()) {
    throw std::runtime_error("no job of yours is being watched on this host; " + advice);
  }
  Loop loop;
  Survey survey(loop, std::move(question));
  for (const std::string& name : sockets) {
    survey.Ask([&](Link::Handlers on) { return Link::DialLocal(loop, name, std::move(on)); });
  }
  std::vector<pb::Message> answers = survey.Collect(kLocalWatcher);
  if (survey.incomplete()) {
    std::cerr << "hangsight: a watcher on this host did not answer, so a job may be missing\n";
  }
  return answers;
}

}  // namespace

std::vector<pb::Report> LocalJobs(const pb::Query& query) {
  const char* advice = "for one that has ended, name its reports: hangsight dump hangsight-reports";
  return JobsIn(AskLocalWatchers(Question(query, true), advice), kLocalWatcher);
}

std::vector<std::string> LocalKeys() {
  pb::Message question;
  question.mutable_key();
  std::vector<std::string> lines;
  for (const pb::Message& answer :
       AskLocalWatchers(question, "run this on one of the job's nodes, as the job's user")) {
    const pb::Key& key = answer.key();
    if (key.address().empty()) continue;
    const std::string pids = fmt::format("{}", fmt::join(key.pids(), ","));
    lines.push_back(
        Printable(fmt::format("{} {} {} {}", key.address(), key.token(), pids.empty() ? "-" : pids,
                              key.job().empty() ? "-" : key.job())));
  }
  if (lines.empty()) {
    throw std::runtime_error(std::string(kLocalWatcher) +
                             " cannot listen; check HANGSIGHT_PORTS and NCCL_SOCKET_IFNAME");
  }
  return lines;
}

std::vector<pb::Report> RemoteJobs(const HostPort& address, const std::string& token,
                                   const pb::Query& query) {
  Loop loop;
  std::vector<Contact> contacts;
  loop.Resolve(address, [&](std::vector<Contact> found) {
    contacts = std::move(found);
    loop.Stop();
  });
  loop.Run();
  if (contacts.empty())
    throw std::runtime_error("cannot resolve " + Printable(address.host) +
                             "; hangsight token prints an address on a node of the job");
  const Secret secret = SecretFromToken(token);
  Survey survey(loop, Question(query, false));
  for (Contact& contact : contacts) {
    contact.secret = secret;
    survey.Ask([&](Link::Handlers on) { return Link::Dial(loop, contact, std::move(on)); });
  }
  const std::string subject = Printable(address.host) + ":" + std::to_string(address.port);
  return JobsIn(survey.Collect(subject), subject);
}

}  // namespace hangsight
