// A snapshot arranged by job, rank and communicator. These views point into the snapshot.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <unordered_map>
#include <vector>

#include "hangsight/clock.h"
#include "model/bulk_memory.h"
#include "model/calls.h"
#include "model/flat_map.h"
#include "model/report.pb.h"

namespace hangsight {

struct MemberView;

// A process, or one GPU of a process that has several in one communicator.
struct RankView {
  int number = -1;
  int device = -1;
  const pb::Node* node = nullptr;
  const pb::Process* process = nullptr;
  std::pmr::vector<const MemberView*> members;
  size_t index = 0;  // In Job::ranks(), where the ranks of one process are together.

  bool alive() const { return !process->has_departure(); }
  bool stopped() const { return alive() && process->stopped(); }
  // How long ago this rank's clock showed `time_ns`.
  Duration Age(int64_t time_ns) const;
  pb::Rank Describe() const;
};

struct CommunicatorView {
  int number = 0;  // Largest first, then in order of creation.
  int size = 0;
  bool ready = false;  // Some member has finished its init.
  std::vector<const MemberView*> claims;
  FlatMap<int, const MemberView*> members;  // By rank; without ranks that were claimed twice.
};

struct MemberView {
  const pb::Member* data = nullptr;
  const RankView* rank = nullptr;
  const CommunicatorView* communicator = nullptr;
  FlatMap<LaneKey, const pb::Lane*> lanes;
  size_t index = 0;          // In Job::members().
  uint32_t blind_spots = 0;  // The journal's, and those that only its age shows.

  journal::State state() const { return StateOf(data->state()); }
  // Whether its outstanding work can still run.
  bool running() const { return rank->alive() && state() < journal::State::kDestroyed; }
  // Whether it will never make another call.
  bool left() const { return !rank->alive() || state() >= journal::State::kDestroying; }
  // Whether its rank ended it and has made another communicator since.
  bool replaced() const;
  // Empty if it has made no such call.
  const pb::Lane& lane(LaneKey key) const;
};

// One member's side of a channel.
struct End {
  const MemberView* member = nullptr;
  const pb::Lane* lane = nullptr;  // Empty if it has made no such call.

  const RankView& rank() const { return *member->rank; }
  // Null if the snapshot does not hold it.
  const pb::Call* Find(uint64_t seq) const;
};

struct Ends {
  std::vector<End> seen;
  int unseen = 0;
  // The least that any of `seen` has made, and finished.
  uint64_t made_by_all = UINT64_MAX;
  uint64_t finished_by_all = UINT64_MAX;

  // The first end of the member with that rank in the communicator, or null.
  const End* Find(int rank) const;
};

// A rank whose watcher has stopped answering.
struct SilentRank {
  pb::Rank rank;
  Duration silence;
};

// The ranks that communicators link together.
class Job {
 public:
  struct Source {
    const pb::Node* node;
    const pb::Process* process;
  };

  Job(const std::vector<Source>& sources, const pb::Snapshot& snapshot);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  const std::pmr::deque<RankView>& ranks() const { return ranks_; }
  const std::pmr::deque<MemberView>& members() const { return members_; }
  const std::map<uint64_t, CommunicatorView>& communicators() const { return communicators_; }
  const CommunicatorView& largest() const { return *largest_; }
  // Ages from two nodes can be off against each other by this much.
  Duration skew() const { return Duration(snapshot_.skew_ns()); }
  const std::vector<SilentRank>& silent() const { return silent_; }
  // Also has processes that are in no communicator, and other jobs'.
  const pb::Snapshot& snapshot() const { return snapshot_; }

  // Null if no watcher knows that member.
  const MemberView* FindMember(uint64_t communicator, int rank) const;
  const Ends& EndsOf(const Channel& channel) const;
  // The same without keeping them, for a pass over every channel.
  void FindEnds(const Channel& channel, Ends& ends) const;

  // The ranks and communicators, with no findings.
  pb::Report Describe() const;

 private:
  void AddProcess(const Source& source);
  void IndexCommunicators();
  void ForgetIncomparableCalls();
  // Returns whether the numbers are the launcher's.
  bool NumberRanks();
  void FindSilentRanks(bool by_launcher);

  const pb::Snapshot& snapshot_;
  mutable BulkMemory memory_;
  std::vector<SilentRank> silent_;
  std::pmr::deque<RankView> ranks_{&memory_};
  std::pmr::deque<MemberView> members_{&memory_};
  std::map<uint64_t, CommunicatorView> communicators_;
  std::pmr::unordered_map<uint64_t, CommunicatorView*> by_key_{&memory_};
  const CommunicatorView* largest_ = nullptr;
  mutable std::pmr::unordered_map<Channel, Ends, PlaceHash> ends_{&memory_};
};

std::vector<std::unique_ptr<Job>> SplitIntoJobs(const pb::Snapshot& snapshot);

}  // namespace hangsight
