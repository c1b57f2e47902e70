// From a journal to a snapshot, and to the leader's ledger.

#include <gtest/gtest.h>

#include <functional>
#include <random>

#include "unit/scene.h"
#include "watcher/digester.h"
#include "watcher/ledger.h"
#include "watcher/pace.h"
#include "watcher/suspicion.h"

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
      journal->records.Append({.signature = call,
                               .time = now,
                               .index = ++index_,
                               .seq = seq,
                               .hash = hash,
                               .communicator = 1},
                              ring);
    }
    slot().returned = slot().marked = index_;
  }

  void FinishAll() { slot().gpu.Store({.finished = index_, .reached = index_, .changed_at = now}); }

  void SetState(journal::State state) {
    journal::CommunicatorInfo info = *slot().info.Load();
    info.state = state;
    info.state_since = now;
    slot().info.Store(info);
  }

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

  // Those that are sent in that time, while it does `each_tick`.
  std::vector<pb::Digest> DigestsOver(
      Duration time, const std::function<void()>& each_tick = [] {}) {
    std::vector<pb::Digest> digests;
    for (const Instant end = now + time; now < end;) {
      each_tick();
      if (pb::Digest digest = Digest(); digest.ByteSizeLong() > 0) digests.push_back(digest);
    }
    return digests;
  }

  bool rests() const { return logs.front().awake().empty(); }
  Digester& digester() { return digester_; }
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

bool ShowsCall(const std::vector<pb::Digest>& digests, uint64_t seq) {
  return std::any_of(digests.begin(), digests.end(), [seq](const pb::Digest& digest) {
    if (digest.checkpoints().empty()) return false;
    const auto& seqs = digest.checkpoints(0).seqs();
    return std::count(seqs.begin(), seqs.end(), seq) > 0;
  });
}

// One that has made a call, long ago.
void Settle(Rank& rank) {
  rank.SetState(journal::State::kReady);
  rank.Call(AllReduce());
  rank.FinishAll();
  rank.DigestsOver(5s);
  ASSERT_TRUE(rank.rests());
}

TEST(Digest, DoesNotGrowWithTheCallRate) {
  for (const int calls_per_tick : {4, 4000}) {
    Rank rank;
    Settle(rank);
    const auto digests = rank.DigestsOver(1s, [&] {
      rank.Call(AllReduce(), calls_per_tick);
      rank.FinishAll();
    });
    EXPECT_EQ(digests.size(), 5U);
    for (const pb::Digest& digest : digests) EXPECT_LE(digest.checkpoints(0).seqs_size(), 2);
  }
}

TEST(Digest, CallOfAFastLaneIsStillThereWhenTheLeaderAsksForIt) {
  Rank rank;
  Settle(rank);
  const auto digests = rank.DigestsOver(10s, [&] {
    rank.Call(AllReduce(), 4000);
    rank.FinishAll();
  });
  const auto calls_at = [&](const pb::Digest& digest) {
    const pb::Checkpoints& told = digest.checkpoints(0);
    const FocusMap focus = {{Channel::Of(told.channel()), {{told.seqs(0), told.seqs(0)}}}};
    const pb::Lane lane = rank.Read(focus).members(0).lanes(0);
    return std::count_if(lane.calls().begin(), lane.calls().end(), [&](const pb::Call& call) {
      return call.seq() == told.seqs(0) && call.hash() == told.hashes(0);
    });
  };
  EXPECT_EQ(calls_at(digests[digests.size() - 6]), 1);
  EXPECT_EQ(calls_at(digests.front()), 0);
}

TEST(Digest, ShowsACallThatHoldsItsRankUpBeforeTheRoutineOneIsDue) {
  for (const bool marked : {true, false}) {
    Rank rank;
    Settle(rank);
    rank.Call(AllReduce(), 9);
    rank.FinishAll();
    ASSERT_TRUE(ShowsCall({rank.Digest()}, 8));
    rank.Call(AllReduce(), marked ? 100 : 3);
    if (!marked) rank.slot().marked = 10;
    EXPECT_TRUE(ShowsCall(rank.DigestsOver(80ms), 11)) << marked;
  }
}

TEST(Digest, ShowsANewWaitAtOnceAfterAPull) {
  for (const bool pulled : {true, false}) {
    Rank rank;
    Settle(rank);
    rank.Call(AllReduce());
    rank.FinishAll();
    rank.Digest();
    if (pulled) rank.digester().OnPull(rank.now);
    rank.Call(AllReduce());
    EXPECT_EQ(rank.Digest().has_waiting(), pulled);
  }
}

TEST(Digest, TellsTheLeaderOfALeavingAndOfItsUndoing) {
  Rank leaves(0), waits(1);
  Settle(leaves);
  Settle(waits);
  Suspicion suspicion;
  Instant now = 10s;
  const auto troubled_after = [&](journal::State state) {
    leaves.SetState(state);
    const pb::Digest digest = leaves.Digest();
    EXPECT_FALSE(digest.has_left());
    suspicion.OnDigest(0, digest, now);
    return suspicion.PullDue(Suspicion::Interest::kNone, now += 10s);
  };
  waits.Call(AllReduce());
  suspicion.OnDigest(1, waits.Digest(), now);
  EXPECT_TRUE(troubled_after(journal::State::kDestroying));
  suspicion.BeginPull(now);
  EXPECT_FALSE(troubled_after(journal::State::kReady));
}

TEST(Rest, EndsWithACallOrAnyChangeInTheSlot) {
  Rank rank;
  Settle(rank);
  rank.Call(AllReduce());
  EXPECT_TRUE(ShowsCall({rank.Digest()}, 2));
  Settle(rank);
  rank.slot().in_abort = 1;
  EXPECT_TRUE(rank.Read().members(0).in_abort());
  rank.DigestsOver(5s);
  rank.SetState(journal::State::kDestroyed);
  EXPECT_EQ(rank.Digest().more_left().communicators_size(), 1);
}

TEST(Rest, IsNotForAWaitOrForUnseenWork) {
  Rank waits, blind;
  Settle(waits);
  Settle(blind);
  waits.Call(AllReduce());
  blind.slot().blind_spots = journal::kCaptured;
  for (Rank* rank : {&waits, &blind}) {
    rank->DigestsOver(30s);
    EXPECT_FALSE(rank->rests());
  }
}

TEST(Rest, ComesAfterAnAbortOnceItsWaitNoLongerCounts) {
  Rank rank;
  Settle(rank);
  rank.Call(AllReduce());
  rank.SetState(journal::State::kAborted);
  rank.DigestsOver(14s);
  EXPECT_FALSE(rank.rests());
  const auto digests = rank.DigestsOver(6s);
  EXPECT_TRUE(rank.rests());
  ASSERT_EQ(digests.size(), 1U);
  EXPECT_TRUE(digests[0].has_waiting() && digests[0].waiting().communicators().empty());
  EXPECT_FALSE(digests[0].has_fewer_left());
}

TEST(Rest, HidesNothingFromANewLeader) {
  Rank rank;
  Settle(rank);
  rank.SetState(journal::State::kDestroyed);
  rank.DigestsOver(5s);
  ASSERT_TRUE(rank.rests());
  rank.digester().StartOver(rank.logs);
  const pb::Digest digest = rank.Digest();
  EXPECT_TRUE(ShowsCall({digest}, 1));
  EXPECT_EQ(digest.left().communicators_size(), 1);
}

TEST(Rest, EndsWhenTheProcessLeavesOrItsJournalIsDamaged) {
  Rank leaves, damaged;
  Settle(leaves);
  Settle(damaged);
  leaves.logs.front().Depart({}, leaves.now);
  EXPECT_EQ(leaves.Digest().more_left().communicators_size(), 1);
  damaged.journal->records.counts[0].reserved = 0;
  EXPECT_EQ(damaged.Read().members(0).blind_spots(), journal::kHistoryOverrun);
}

TEST(Doze, ShimIsWokenOnlyByTheFirstLaunchAfterALull) {
  Rank rank;
  ProcessLog& log = rank.logs.front();
  const auto wakes_after = [&](Duration lull) {
    rank.now += lull;
    rank.Read();
    EXPECT_FALSE(log.TakeEndOfLull());
    rank.Call(AllReduce());
    rank.Read();
    return log.TakeEndOfLull();
  };
  EXPECT_TRUE(wakes_after(0s));
  EXPECT_FALSE(wakes_after(1s));
  EXPECT_TRUE(wakes_after(kDozeAfter));
  EXPECT_FALSE(wakes_after(0s));
}

TEST(Doze, WatcherSlowsDownUntilAJournalStirs) {
  Rank rank;
  Pace pace(rank.now);
  const auto tick = [&] {
    rank.Read();
    pace.OnStir(LastStir(rank.logs));
    return pace.NextTick(/*holding=*/false, rank.now);
  };
  EXPECT_EQ(tick(), 40ms);
  rank.now += kDozeAfter;
  EXPECT_EQ(tick(), 100ms);
  rank.Call(AllReduce());
  EXPECT_EQ(tick(), 40ms);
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
    const pb::Digest digest = ranks[turn].Digest();
    if (digest.checkpoints().empty()) continue;
    if (auto conflict = ledger.Record(digest.checkpoints(0), 0s)) {
      conflicts.push_back(conflict->calls);
    }
  }
  ASSERT_EQ(conflicts.size(), 2U);
  EXPECT_TRUE(conflicts[0].first() <= 3001 && conflicts[0].last() >= 3001);
  EXPECT_TRUE(conflicts[1].first() <= 12001 && conflicts[1].last() >= 12001);
}

}  // namespace
}  // namespace hangsight
