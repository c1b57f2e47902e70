// The product's journal readers, followers and leader, on simulated nodes, links and clocks.
#pragma once

#include "property/journal_writer.h"
#include "watcher/follower.h"
#include "watcher/leader.h"

namespace hangsight::sim {

struct SentReport {
  Instant at{};
  pb::Report report;
};

class Watchers : public Observer {
 public:
  Watchers(const Program& program, uint64_t seed, Timeline& timeline);

  void OnEnter(int rank, const Step& step) override;
  void OnReturn(int rank, const Step& step, Marks marks) override;
  void OnDeparture(int rank, std::optional<int> status) override;

  // Every revision that the leader has sent to anybody.
  const std::vector<SentReport>& reports() const { return reports_; }

 private:
  struct Process {
    std::optional<JournalWriter> writer;  // From its first NCCL call.
    ProcessLog* log = nullptr;
    bool alive = true;
    bool frozen = false;
  };

  struct Node {
    Duration clock_offset{};
    std::list<ProcessLog> logs;
    std::optional<Follower> follower;  // While its watcher runs.
    LinkId link = kSelf;
    bool attached = false;
    std::set<uint64_t> sites;
    Instant departed_at = Instant::min() / 2;
    Instant needed_at{};
    // When the last message in each direction arrives. None overtakes another.
    Instant up_at{};
    Instant down_at{};
  };

  Node& NodeOf(int rank) { return nodes_[rank / program_.ranks_per_node]; }
  Instant ClockOf(const Node& node) const { return timeline_.now() + node.clock_offset; }

  void StartProcess(int rank);
  void PollMarks(int rank);

  void StartWatcher(Node& node);
  void TickUntilFinished(Node& node);
  void Tick(Node& node);
  bool Finished(const Node& node) const;
  void Annotate(const Node& node, const pb::Pull& pull, pb::Node& reply) const;

  void Deliver(Instant& last_arrival, LinkId link, std::function<void()> arrive);
  void SendToLeader(Node& node, const pb::Message& message);
  void SendToFollower(LinkId link, const pb::Message& message);

  const Program& program_;
  Timeline& timeline_;
  Random random_;
  const Duration longest_delay_;
  std::vector<Process> processes_;
  std::vector<Node> nodes_;
  std::vector<Node*> by_link_;  // The first to start leads.
  Leader leader_;
  std::vector<SentReport> reports_;
};

}  // namespace hangsight::sim
