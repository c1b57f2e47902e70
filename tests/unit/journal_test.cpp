// From a journal to a snapshot, and to the leader's ledger.

#include <gtest/gtest.h>

#include <random>

#include "unit/scene.h"
#include "watcher/digester.h"
#include "watcher/ledger.h"

namespace hangsight {
namespace {

// Writes a journal as a shim does, and reads it as a watcher does.
class Rank {
 public:
  explicit Rank(int rank = 0) {
    logs.emplace_back(rank + 1, rank + 1, journal);
    journal->communicators_used = 1;
    slot().info.Store({.key = 1, .serial = 1, .rank = rank, .size = 2});
  }

  void Call(const Signature& call, int times = 1) {
    for (int i = 0; i < times; ++i) {
      auto& [seq, hash] = sequences_[LaneOf(call)];
      hash += HashCall(call, ++seq);
      journal->records.Append(
          {.signature = call, .index = ++index_, .seq = seq, .hash = hash, .communicator = 1},
          ring);
    }
    slot().returned = slot().marked = index_;
  }

  void FinishAll() { slot().gpu.Store({.finished = index_, .reached = index_}); }

  pb::Process Read(const FocusMap& focus = {}) {
    logs.front().Read(now += 40ms);
    pb::Process process;
    logs.front().Describe(focus, true, process);
    return process;
  }

  pb::Digest Digest() {
    Read();
    return digester_.Next(logs, now).value_or(pb::Digest());
  }

  journal::Communicator& slot() { return journal->communicators[0]; }

  const std::shared_ptr<journal::Journal> journal = std::make_shared<journal::Journal>();
  std::list<ProcessLog> logs;
  Instant now = 1s;
  size_t ring = 0;

 private:
  std::map<LaneKey, std::pair<uint64_t, uint64_t>> sequences_;
  uint64_t index_ = 0;
  Digester digester_{Patience()};
};

TEST(Journal, SnapshotHasTheOldestUnfinishedCallHoweverFarTheHostIs) {
  Rank rank;
  rank.Call(AllReduce(), 100);
  rank.FinishAll();
  for (int batch = 0; batch < 10; ++batch) {
    rank.Call(AllReduce(), 20000);
    rank.Read();
  }
  const pb::Lane lane = rank.Read().members(0).lanes(0);
  EXPECT_EQ(lane.made(), 200100U);
  EXPECT_EQ(lane.finished(), 100U);
  EXPECT_NE((End{.lane = &lane}).Find(101), nullptr);
  EXPECT_LT(lane.calls_size(), 50);
  EXPECT_LE(rank.logs.front().members().at(1).lanes.begin()->second.size(), 32768U);
}

TEST(Journal, OverrunIsABlindSpotUntilTheLostLaneShowsAgain) {
  Rank rank;
  rank.Call(With(Op::kSend, 1));
  rank.Call(AllReduce(), journal::kRecords);
  EXPECT_EQ(rank.Read().members(0).blind_spots(), journal::kHistoryOverrun);
  rank.Call(With(Op::kSend, 1));
  EXPECT_EQ(rank.Read().members(0).blind_spots(), 0U);
}

TEST(Journal, EveryRingIsReadAndWrapsByItself) {
  Rank rank;
  for (rank.ring = 0; rank.ring < journal::kRings; ++rank.ring) {
    rank.Call(With(Op::kSend, rank.ring), journal::RecordRings::SizeOf(rank.ring) + 5);
  }
  rank.Read();
  uint64_t made = 0;
  for (const auto& [key, lane] : rank.logs.front().members().at(1).lanes) {
    EXPECT_EQ(lane.made(), journal::RecordRings::SizeOf(key.second) + 5);
    made += lane.made();
  }
  EXPECT_EQ(made, rank.journal->records.total());
  EXPECT_EQ(made, rank.logs.front().records_read());
}

TEST(Journal, HalfWrittenRecordIsAwaitedAndThenSkipped) {
  Rank rank;
  rank.Call(AllReduce());
  ++rank.journal->records.counts[0].reserved;
  rank.Call(AllReduce());
  EXPECT_EQ(rank.Read().members(0).lanes(0).made(), 1U);
  rank.now += 1s;
  EXPECT_EQ(rank.Read().members(0).lanes(0).made(), 2U);
}

TEST(Journal, RandomContentsAreReadWithinBounds) {
  for (unsigned seed = 0; seed < 5; ++seed) {
    SCOPED_TRACE(seed);
    Rank rank;
    std::mt19937_64 random(seed);
    for (size_t i = 0; i < journal::kRecords; ++i) {
      rank.journal->records.Append({.signature = {random(), static_cast<int>(random() % 4) - 1,
                                                  static_cast<Op>(random() % 16)},
                                    .time = Instant(random() >> (random() % 64)),
                                    .index = random() >> (random() % 64),
                                    .seq = random() >> (random() % 64),
                                    .communicator = static_cast<uint32_t>(random() % 3),
                                    .retracted = random() % 8 == 0});
    }
    rank.slot().gpu.Store({random(), random(), random(), random()});
    rank.journal->communicators_used = random();
    rank.Digest();
    EXPECT_LT(rank.Read().ByteSizeLong(), 100'000U);
  }
}

TEST(Digest, DoesNotGrowWithTheCallRate) {
  Rank rank;
  rank.Digest();
  rank.Call(AllReduce(), 30000);
  rank.FinishAll();
  EXPECT_LE(rank.Digest().checkpoints(0).seqs_size(), 11);
}

TEST(Digest, IsEmptyOnceTheJobIsIdle) {
  Rank rank;
  rank.Call(AllReduce(), 100);
  rank.FinishAll();
  for (int tick = 0; tick < 20; ++tick) rank.Digest();
  EXPECT_EQ(rank.Digest().ByteSizeLong(), 0U);
}

TEST(Ledger, FindsEachMismatchOnceThoughRanksReportAtDifferentCalls) {
  std::array ranks = {Rank(0), Rank(1)};
  Ledger ledger;
  std::vector<pb::Focus> conflicts;
  std::mt19937 random(1);
  std::array<int, 2> made{};
  while (made[0] < 20000) {
    const size_t turn = made[0] <= made[1] ? 0 : 1;
    for (int calls = 50 + static_cast<int>(random() % 200); calls > 0; --calls) {
      const int seq = ++made[turn];
      ranks[turn].Call(AllReduce(turn == 1 && (seq == 3001 || seq == 12001) ? 9 : 8));
    }
    ranks[turn].FinishAll();
    if (auto conflict = ledger.Record(ranks[turn].Digest().checkpoints(0), 0s)) {
      conflicts.push_back(conflict->calls);
    }
  }
  ASSERT_EQ(conflicts.size(), 2U);
  EXPECT_TRUE(conflicts[0].first() <= 3001 && conflicts[0].last() >= 3001);
  EXPECT_TRUE(conflicts[1].first() <= 12001 && conflicts[1].last() >= 12001);
}

}  // namespace
}  // namespace hangsight
