#include "watcher/roster.h"

#include <set>

#include "model/calls.h"

namespace hangsight {
namespace {

// A node that is away for longer has no part in what happens next.
constexpr Duration kLongestSilence = std::chrono::hours(24);

pb::Node Outline(const pb::Node& node, const pb::Process& process) {
  pb::Node outline;
  outline.set_id(node.id());
  outline.set_host(node.host());
  pb::Process& copy = *outline.add_processes();
  copy.set_id(process.id());
  copy.set_pid(process.pid());
  copy.set_launcher_rank(process.launcher_rank());
  for (const pb::Member& member : process.members()) {
    if (StateOf(member.state()) > journal::State::kReady) continue;
    pb::Member& place = *copy.add_members();
    place.set_communicator(member.communicator());
    place.set_rank(member.rank());
    place.set_device(member.device());
  }
  return outline;
}

}  // namespace

void Roster::Note(const pb::Node& node, const pb::Process& process) {
  Entry entry{Outline(node, process)};
  Entry& known = entries_[process.id()];
  if (known.node.SerializeAsString() != entry.node.SerializeAsString()) ++revision_;
  known = std::move(entry);
}

void Roster::Compare(pb::Snapshot& snapshot, Instant now) {
  std::set<uint64_t> seen;
  for (const pb::Node& node : snapshot.nodes()) {
    for (const pb::Process& process : node.processes()) {
      if (process.has_departure()) {
        revision_ += entries_.erase(process.id());
      } else if (seen.insert(process.id()).second) {
        Note(node, process);
      }
    }
  }
  revision_ += std::erase_if(entries_, [now](const auto& entry) {
    return now - entry.second.missed_since.value_or(now) > kLongestSilence;
  });
  for (auto& [process, entry] : entries_) {
    if (seen.contains(process)) continue;
    const Instant since = entry.missed_since.value_or(now);
    entry.missed_since = since;
    pb::SilentNode& silent = *snapshot.add_silent();
    *silent.mutable_node() = entry.node;
    silent.set_silent_ns((now - since).count());
  }
}

void Roster::Adopt(const pb::Snapshot& roster) {
  for (const pb::Node& node : roster.nodes()) {
    for (const pb::Process& process : node.processes()) {
      if (!entries_.contains(process.id())) Note(node, process);
    }
  }
}

pb::Snapshot Roster::Describe() const {
  pb::Snapshot roster;
  for (const auto& [process, entry] : entries_) *roster.add_nodes() = entry.node;
  return roster;
}

}  // namespace hangsight
