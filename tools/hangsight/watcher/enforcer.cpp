#include "watcher/enforcer.h"

#include <thread>

#include "hangsight/text.h"
#include "watcher/last_words.h"

namespace hangsight {
namespace {

constexpr Duration kLongestSaving = std::chrono::seconds(5);
constexpr Duration kLongestPrinting = std::chrono::seconds(3);

// A rank that has not even begun to exit by then cannot run its own thread.
constexpr Duration kLongestStopping = std::chrono::seconds(10);

}  // namespace

bool Enforcer::Allows(const pb::Action& action) const {
  const bool after_error =
      action.kind() == pb::Action::ERROR || action.reason() == pb::Action::STILL_STUCK;
  return allowed_ == (after_error ? Action::kError : Action::kStop);
}

void Enforcer::OnReport(const pb::Report& report, const std::string& verdict, Instant now) {
  // The job has recovered, so whatever ends it later is another story.
  if (verdict.empty() && error_files_.contains(report.id())) {
    std::thread([paths = std::move(error_files_.extract(report.id()).mapped())] {
      for (const std::string& path : paths) RemoveErrorFile(path);
    }).detach();
  }
  ProcessSet running;
  for (const ProcessLog& log : ranks_.logs()) {
    if (!log.departure()) running.insert(log.id());
  }
  for (const pb::Action& action : report.actions()) {
    const bool obsolete = action.kind() == pb::Action::ERROR && verdict.empty();
    if (!known_.insert(action.id()).second || !Allows(action) || obsolete) continue;
    Order order{.job = report.id(), .action = action, .since = now};
    for (const pb::Action::Target& target : action.targets()) {
      if (running.contains(target.process())) order.processes.insert(target.process());
    }
    if (order.processes.empty()) continue;
    order.message = verdict.substr(0, verdict.find('\n'));
    if (action.kind() == pb::Action::STOP) console_.SetStatus(order.job, action.status());
    WriteErrorFiles(order, verdict);
    orders_.push_back(std::move(order));
  }
}

void Enforcer::WriteErrorFiles(Order& order, const std::string& verdict) {
  std::set<std::string> paths;
  for (const ProcessLog& log : ranks_.logs()) {
    if (order.processes.contains(log.id())) paths.insert(log.error_file());
  }
  paths.erase("");
  error_files_[order.job].insert(paths.begin(), paths.end());
  order.files_written = std::make_shared<std::atomic<bool>>();
  std::thread([paths, verdict, written = order.files_written] {
    for (const std::string& path : paths) {
      RemoveErrorFile(path);
      WriteErrorFile(path, verdict);
    }
    *written = true;
  }).detach();
}

void Enforcer::Tick(Instant now) {
  orders_.remove_if([&](Order& order) { return Advance(order, now); });
}

bool Enforcer::Advance(Order& order, Instant now) {
  const Duration spent = now - order.since;
  const auto begin = [&](Order::Step step) {
    order.step = step;
    order.since = now;
    return false;
  };
  if (order.step == Order::Step::kSaving) {
    if ((announcer_.busy() || !*order.files_written) && spent < kLongestSaving) return false;
    ranks_.Flush(order.processes);
    return begin(Order::Step::kPrinting);
  }
  if (order.step == Order::Step::kStopping) {
    if (spent < kLongestStopping) return false;
    ranks_.Kill(order.processes);
    return true;
  }
  if ((console_.busy() || !ranks_.Flushed(order.processes)) && spent < kLongestPrinting) {
    return false;
  }
  if (order.action.kind() == pb::Action::STOP) {
    ranks_.Stop(order.processes, order.action.status());
    return begin(Order::Step::kStopping);
  }
  for (const pb::Action::Target& target : order.action.targets()) {
    if (!order.processes.contains(target.process())) continue;
    for (const uint32_t serial : target.communicators()) {
      ranks_.Fail(target.process(), serial, order.message);
    }
  }
  return true;
}

}  // namespace hangsight
