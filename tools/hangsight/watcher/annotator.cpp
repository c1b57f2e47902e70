#include "watcher/annotator.h"

#include <map>
#include <set>

#include "watcher/process_state.h"
#include "watcher/writes.h"

namespace hangsight {
namespace {

std::set<uint64_t> SitesNamedBy(const pb::Process& process, bool details) {
  std::set<uint64_t> ids;
  for (const pb::FailedAllocation& failure : process.failed_allocations()) {
    ids.insert(failure.site());
  }
  for (const pb::Member& member : process.members()) {
    for (const pb::Bout& bout : member.inputs().bouts()) ids.insert(bout.input().site());
    if (!details) continue;
    for (const pb::Lane& lane : member.lanes()) {
      for (const pb::Call& call : lane.calls()) ids.insert(call.site());
    }
  }
  return ids;
}

}  // namespace

void Annotator::Tick() {
  for (ProcessLog& log : ranks_.logs()) log.sites().LookUpAhead(symboliser_);
  inspector_.Tick(Now());
}

void Annotator::Annotate(const pb::Pull& pull, pb::Node& node) {
  for (pb::Process& process : *node.mutable_processes()) {
    process.set_stopped(!process.has_departure() && IsStopped(process.pid()));
    if (pull.writes() && !process.has_departure()) {
      *process.mutable_writes() = WritesOf(process.pid());
    }
  }
  AddSites(pull.details(), node);
  AddStacks(pull, node);
}

void Annotator::AddStacks(const pb::Pull& pull, pb::Node& node) {
  const std::set<uint64_t> wanted(pull.inspect().begin(), pull.inspect().end());
  std::map<uint64_t, const ProcessLog*> logs;
  for (const ProcessLog& log : ranks_.logs()) logs[log.id()] = &log;
  for (pb::Process& process : *node.mutable_processes()) {
    const ProcessLog& log = *logs.at(process.id());
    if (log.departure() || !wanted.contains(log.id())) {
      inspector_.PassOver(log.id(), log.records_read());
      continue;
    }
    const SampleTarget target{log.pid(), log.python(), ranks_.MemoryOf(log)};
    if (auto inspection = inspector_.Inspect(log.id(), log.records_read(), target, Now())) {
      *process.mutable_inspection() = std::move(*inspection);
    }
  }
}

void Annotator::AddSites(bool details, pb::Node& node) {
  std::map<uint64_t, const SiteLog*> logs;
  for (ProcessLog& log : ranks_.logs()) logs[log.id()] = &log.sites();
  std::set<uint64_t> added;
  for (const pb::Process& process : node.processes()) {
    for (const uint64_t id : SitesNamedBy(process, details)) {
      if (added.contains(id)) continue;
      if (auto site = logs.at(process.id())->Describe(id, symboliser_)) {
        *node.add_sites() = std::move(*site);
        added.insert(id);
      }
    }
  }
}

}  // namespace hangsight
