#include <gtest/gtest.h>

#include <csignal>

#include "diagnosis/tracker.h"
#include "report/actions_text.h"
#include "unit/scene.h"

namespace hangsight {
namespace {

constexpr Duration kGrace = 20s;

// A leader that looks at a scene once a second.
class Vigil {
 public:
  explicit Vigil(pb::Policy::Response response = pb::Policy::STOP) {
    policy.set_response(response);
    policy.set_grace_ns(kGrace.count());
  }

  // `each_second` changes the scene before every look. Nodes without a policy get the usual one.
  Vigil& Keep(Scene scene, Duration time, const std::function<void(Scene&)>& each_second = {}) {
    for (pb::Node& node : *scene.snapshot.mutable_nodes()) {
      if (!node.has_policy()) *node.mutable_policy() = policy;
    }
    for (const Instant end = now_ + time; now_ < end;) {
      if (each_second) each_second(scene);
      tracker.Update(SplitIntoJobs(scene.snapshot), now_ += interval);
    }
    return *this;
  }

  const pb::Report& report() const { return tracker.histories().front().report(); }

  std::vector<pb::Action> All(pb::Action::Kind kind) const {
    std::vector<pb::Action> found;
    std::copy_if(report().actions().begin(), report().actions().end(), std::back_inserter(found),
                 [kind](const pb::Action& action) { return action.kind() == kind; });
    return found;
  }

  RankSet Targets(pb::Action::Kind kind) const {
    RankSet ranks;
    for (const pb::Action& action : All(kind)) ranks.merge(SetOf(action.ranks()));
    return ranks;
  }

  RankSet Stopped() const { return Targets(pb::Action::STOP); }

  pb::Policy policy;
  Duration interval = 1s;
  Tracker tracker{Patience(), [](pb::Report& report) { report.set_name("job"); }};

 private:
  Instant now_ = 1000s;
};

// Rank 2 has crashed, and ranks 0 and 1 wait for it.
Scene Orphans() {
  Scene scene = TwoOfThreeWait();
  scene[2].Exited(1);
  return scene;
}

// Rank 2 has crashed, rank 1 waits for it, and rank 0 is elsewhere.
Scene OrphanAndBystander() {
  Scene scene(3);
  scene[1].Waits(AllReduce());
  scene[2].Exited(1);
  return scene;
}

// Rank 2 is late.
Scene LongWait(Duration waited) {
  Scene scene(3);
  for (const int rank : {0, 1}) scene[rank].Waits(AllReduce(), waited);
  return scene;
}

Scene StalledLink(Duration waited) {
  Scene scene = LongWait(waited);
  scene[2].Waits(AllReduce(), waited);
  return scene;
}

std::function<void(Scene&)> Writing(int rank, uint64_t written, uint64_t stored,
                                    uint64_t logged = 0) {
  return [=](Scene& scene) {
    pb::Writes& writes = *scene.process(rank).mutable_writes();
    writes.set_written(writes.written() + written);
    writes.set_stored(writes.stored() + stored);
    writes.set_logged(writes.logged() + logged);
  };
}

// Finishes a call in a communicator of its own.
void RankZeroAdvances(Scene& scene) {
  pb::Process& process = scene.process(0);
  if (process.members_size() == 1) {
    pb::Member own = process.members(0);
    own.set_communicator(2);
    own.set_serial(2);
    own.set_size(1);
    *process.add_members() = own;
  }
  pb::Lane& lane = *process.mutable_members(1)->mutable_lanes(0);
  lane.set_made(lane.made() + 1);
  lane.set_finished(lane.made());
}

TEST(Countdown, StopsEveryLiveRankOnceTheProofHasStoodForTheGrace) {
  Vigil vigil;
  EXPECT_EQ(vigil.Keep(Orphans(), kGrace).Stopped(), RankSet());
  ASSERT_EQ(vigil.All(pb::Action::ANNOUNCE).size(), 1U);
  EXPECT_EQ(ActionSummary(vigil.All(pb::Action::ANNOUNCE)[0]),
            "Stopping the job in 20 s (HANGSIGHT_ACTION=report keeps it running).");
  EXPECT_EQ(vigil.Keep(Orphans(), 1s).Stopped(), RankSet({0, 1}));
  ASSERT_EQ(vigil.Keep(Orphans(), 3 * kGrace).All(pb::Action::STOP).size(), 1U);
  EXPECT_EQ(ActionSummary(vigil.All(pb::Action::STOP)[0]),
            "Stopped the job with status 86: the hang stood for HANGSIGHT_GRACE (20 s).");
}

TEST(Countdown, ReportModeActsOnNothing) {
  Vigil vigil(pb::Policy::REPORT);
  vigil.policy.set_stall_limit_ns(1);
  vigil.Keep(Orphans(), 10 * kGrace);
  EXPECT_EQ(vigil.report().actions_size(), 1);
  EXPECT_EQ(vigil.All(pb::Action::ANNOUNCE).at(0).response(), pb::Policy::REPORT);
}

TEST(Countdown, TimeIsNoProof) {
  for (const Scene& scene : {LongWait(3600s), StalledLink(3600s)}) {
    Vigil vigil;
    vigil.Keep(scene, 10 * kGrace);
    EXPECT_EQ(vigil.report().findings_size(), 1);
    EXPECT_EQ(vigil.report().actions_size(), 0);
  }
}

TEST(Countdown, ActsOnlyOnASnapshotThatShowsTheProof) {
  Scene doubtful = Orphans();
  for (const int rank : {0, 1}) doubtful[rank].member().set_blind_spots(journal::kOneSided);
  Vigil vigil;
  EXPECT_EQ(vigil.Keep(Orphans(), kGrace).Keep(doubtful, 3 * kGrace).Stopped(), RankSet());
}

TEST(Countdown, AMismatchThatCompletesWithinTheGraceIsLeftAlone) {
  Scene stuck(3);
  Scene done(3);
  for (const int rank : {0, 1, 2}) {
    stuck[rank].Waits(AllReduce(rank == 2 ? 9 : 8));
    done[rank].Finished(AllReduce(rank == 2 ? 9 : 8), 1s);
  }
  Vigil vigil;
  ASSERT_TRUE(vigil.Keep(stuck, kGrace - 1s).report().findings(0).proven());
  EXPECT_EQ(vigil.Keep(done, 10 * kGrace).Stopped(), RankSet());
}

TEST(Countdown, SurvivorsThatAbortAreLeftAlone) {
  Scene aborted = Orphans();
  for (const int rank : {0, 1}) aborted[rank].Became(journal::State::kAborted, 0s);
  EXPECT_EQ(Vigil().Keep(Orphans(), kGrace).Keep(aborted, 10 * kGrace).Stopped(), RankSet());
}

TEST(Countdown, OneSurvivorsAbortGivesTheOthersAnotherGrace) {
  Scene half = Orphans();
  half[0].Became(journal::State::kAborted, 0s);
  Vigil vigil;
  EXPECT_EQ(vigil.Keep(Orphans(), kGrace).Keep(half, kGrace).Stopped(), RankSet());
  EXPECT_EQ(vigil.Keep(half, 1s).Stopped(), RankSet({0, 1}));
}

TEST(Countdown, WaitsForAsLongAsAnyRankFinishesCalls) {
  Vigil vigil;
  EXPECT_EQ(vigil.Keep(OrphanAndBystander(), 20 * kGrace, RankZeroAdvances).Stopped(), RankSet());
  ASSERT_EQ(vigil.All(pb::Action::POSTPONE).size(), 1U);
  EXPECT_EQ(ActionSummary(vigil.All(pb::Action::POSTPONE)[0]),
            "Leaving the job alone while rank 0 is getting on.");
  EXPECT_EQ(vigil.Keep(OrphanAndBystander(), kGrace).Stopped(), RankSet());
  EXPECT_EQ(vigil.Keep(OrphanAndBystander(), 1s).Stopped(), RankSet({0, 1}));
}

// Gives these ranks a communicator of their own, in which they are between calls.
void Group(Scene& scene, const std::vector<int>& ranks, Duration made_ago) {
  const Scene idle(static_cast<int>(ranks.size()));
  for (size_t index = 0; index < ranks.size(); ++index) {
    pb::Member& member = *scene.process(ranks[index]).add_members() =
        idle.snapshot.nodes(static_cast<int>(index)).processes(0).members(0);
    member.set_communicator(10 + ranks[0]);
    member.set_serial(2);
    member.set_ready_ns(scene.snapshot.nodes(0).now_ns() - made_ago.count());
  }
}

TEST(Countdown, SparesThoseWhoWorkOnWithoutTheStuckRank) {
  // Made before or after they gave up on the old one.
  for (const Duration made_ago : {500s, 1s}) {
    Scene scene(3);
    scene[2].Waits(AllReduce());
    for (const int rank : {0, 1}) scene[rank].Became(journal::State::kAborted, 2s);
    Group(scene, {0, 1}, made_ago);
    EXPECT_EQ(Vigil().Keep(scene, 10 * kGrace).Stopped(), RankSet({2}));
  }
}

TEST(Countdown, AFormerPartnerNeitherSharesNorDelaysTheStop) {
  Scene scene(4);
  for (const int rank : {0, 1, 2, 3}) scene[rank].Became(journal::State::kDestroyed, 100s);
  Group(scene, {0, 1}, 500s);
  Group(scene, {2, 3}, 500s);
  for (const int rank : {2, 3}) {
    scene.process(rank).mutable_members()->SwapElements(0, 1);
    scene[rank].Waits(AllReduce(rank));
  }
  EXPECT_EQ(Vigil().Keep(scene, 2 * kGrace, RankZeroAdvances).Stopped(), RankSet({2, 3}));
}

TEST(Countdown, ARankThatWritesGetsFiveMoreGracesAndNoMore) {
  Vigil vigil;
  const auto saving = Writing(0, 4096, 4096);
  EXPECT_EQ(vigil.Keep(OrphanAndBystander(), 6 * kGrace, saving).Stopped(), RankSet());
  EXPECT_EQ(ActionSummary(vigil.All(pb::Action::POSTPONE).at(0)),
            "Giving the job up to 100 s more: rank 0 is writing, perhaps a checkpoint.");
  EXPECT_EQ(vigil.Keep(OrphanAndBystander(), 1s, saving).Stopped(), RankSet({0, 1}));
}

TEST(Countdown, StopsOneGraceAfterTheLastWrite) {
  Vigil vigil;
  vigil.Keep(OrphanAndBystander(), 2 * kGrace, Writing(0, 4096, 4096));
  EXPECT_EQ(vigil.Keep(OrphanAndBystander(), kGrace - 1s).Stopped(), RankSet());
  EXPECT_EQ(vigil.Keep(OrphanAndBystander(), 1s).Stopped(), RankSet({0, 1}));
}

TEST(Countdown, TellsCheckpointsFromChatter) {
  const auto spares = [](const std::function<void(Scene&)>& writing) {
    return Vigil().Keep(OrphanAndBystander(), 2 * kGrace, writing).Stopped().empty();
  };
  EXPECT_FALSE(spares(Writing(0, 4096, 4096, /*logged=*/4096)));
  EXPECT_FALSE(spares(Writing(0, 100, 0))) << "a heartbeat on a socket";
  EXPECT_TRUE(spares(Writing(0, 1 << 20, 0))) << "an upload";
  EXPECT_FALSE(spares(Writing(1, 4096, 4096))) << "metrics of a rank that waits";
  EXPECT_TRUE(spares(Writing(1, 100 << 20, 100 << 20))) << "its background checkpoint";
  EXPECT_TRUE(spares(Writing(1, 0, 100 << 20))) << "the same through a mapping";
}

TEST(Countdown, RanksOutOfSightGetFiveMoreGraces) {
  Scene scene(4);
  for (const int rank : {0, 1}) scene[rank].Waits(AllReduce());
  scene[2].Exited(1);
  scene.Hide(3);
  Vigil vigil;
  EXPECT_EQ(vigil.Keep(scene, 6 * kGrace).Stopped(), RankSet());
  EXPECT_EQ(vigil.Keep(scene, 1s).Stopped(), RankSet({0, 1}));
}

TEST(Countdown, AFreeRankMayBeWorkingWithThoseOutOfSight) {
  Scene scene(4);
  scene[1].Waits(AllReduce());
  scene[2].Exited(1);
  scene.Hide(3);
  // That it once ended a communicator does not make it a deserter.
  Group(scene, {0}, 500s);
  scene.process(0).mutable_members(1)->set_state(static_cast<int>(journal::State::kDestroyed));
  scene.process(0).mutable_members(1)->set_state_ns(scene.snapshot.nodes(0).now_ns());
  Vigil vigil;
  EXPECT_EQ(vigil.Keep(scene, 20 * kGrace).Stopped(), RankSet());
  EXPECT_EQ(vigil.All(pb::Action::POSTPONE).at(0).reason(), pb::Action::OUT_OF_SIGHT);
}

TEST(Countdown, TakesTheLongestGraceAndSparesNodesThatOnlyReport) {
  Scene scene(4);
  for (const int rank : {0, 1, 3}) scene[rank].Waits(AllReduce());
  scene[2].Exited(1);
  Vigil vigil;
  scene.snapshot.mutable_nodes(0)->mutable_policy()->set_response(pb::Policy::REPORT);
  pb::Policy& patient = *scene.snapshot.mutable_nodes(1)->mutable_policy() = vigil.policy;
  patient.set_grace_ns(2 * kGrace.count());
  EXPECT_EQ(vigil.Keep(scene, 2 * kGrace).Stopped(), RankSet());
  EXPECT_EQ(vigil.Keep(scene, 1s).Stopped(), RankSet({1, 3}));
  EXPECT_FALSE(vigil.All(pb::Action::STOP).at(0).whole_job());
}

TEST(Countdown, ANewLeaderCountsAgainAndRepeatsNothing) {
  Vigil next;
  next.tracker.Adopt(Vigil().Keep(Orphans(), kGrace - 1s).report());
  EXPECT_EQ(next.Keep(Orphans(), kGrace).Stopped(), RankSet());
  EXPECT_EQ(next.Keep(Orphans(), 1s).report().actions_size(), 2);
}

TEST(Countdown, StoppedRanksDoNotChangeTheVerdict) {
  Scene ended = Orphans();
  ended[0].Exited(86);
  ended[1].Killed(SIGTERM);
  Vigil vigil;
  const pb::Finding verdict = vigil.Keep(Orphans(), kGrace + 1s).report().findings(0);
  ASSERT_EQ(vigil.Keep(ended, 5s).report().findings_size(), 1);
  EXPECT_EQ(vigil.report().findings(0).SerializeAsString(), verdict.SerializeAsString());
}

TEST(Countdown, AnErrorIsFollowedByAStopForThoseItDoesNotRelease) {
  Vigil vigil(pb::Policy::ERROR);
  EXPECT_EQ(vigil.Keep(Orphans(), kGrace + 1s).Targets(pb::Action::ERROR), RankSet({0, 1}));
  Scene half = Orphans();
  half[0].Became(journal::State::kAborted, 0s);
  EXPECT_EQ(vigil.Keep(half, kGrace - 1s).Stopped(), RankSet());
  EXPECT_EQ(vigil.Keep(half, 3 * kGrace).Stopped(), RankSet({1}));
  EXPECT_EQ(vigil.All(pb::Action::ERROR).size(), 1U);
  EXPECT_EQ(ActionSummary(vigil.All(pb::Action::STOP).at(0)),
            "Stopped rank 1 with status 86: still stuck 20 s after the NCCL error.");
}

TEST(Countdown, AnAbortThatNeverReturnsIsStillStuck) {
  Scene aborting = Orphans();
  for (const int rank : {0, 1}) aborting[rank].Became(journal::State::kAborted, 0s);
  aborting[0].member().set_in_abort(true);
  Vigil vigil(pb::Policy::ERROR);
  EXPECT_EQ(vigil.Keep(Orphans(), kGrace + 1s).Keep(aborting, 2 * kGrace).Stopped(), RankSet({0}));
}

// Lets `wait` grow for that long, from nothing.
void Age(Vigil& vigil, Scene (*wait)(Duration), Duration time, Duration already = 0s) {
  for (Duration waited = 1s; waited <= time; waited += 1s) vigil.Keep(wait(already + waited), 1s);
}

TEST(Countdown, TheHardwareLimitGivesStatus87AndIgnoresALateHost) {
  Vigil vigil;
  vigil.policy.set_hardware_limit_ns(Duration(100s).count());
  Age(vigil, LongWait, 300s);
  EXPECT_EQ(vigil.Stopped(), RankSet());
  Age(vigil, StalledLink, 80s, /*already=*/300s);
  EXPECT_EQ(vigil.Stopped(), RankSet()) << "the wait for the host is not the link's";
  Age(vigil, StalledLink, 25s, /*already=*/380s);
  EXPECT_EQ(ActionSummary(vigil.All(pb::Action::STOP).at(0)),
            "Stopped the job with status 87: the wait reached HANGSIGHT_HARDWARE_LIMIT (100 s).");
}

TEST(Countdown, TheStallLimitActsOnAnyWaitThatOld) {
  for (const auto wait : {LongWait, StalledLink}) {
    Vigil vigil;
    vigil.policy.set_stall_limit_ns(Duration(100s).count());
    Age(vigil, wait, 99s);
    EXPECT_EQ(vigil.Stopped(), RankSet());
    Age(vigil, wait, 5s, /*already=*/99s);
    EXPECT_EQ(vigil.Stopped(), RankSet({0, 1, 2}));
    EXPECT_EQ(vigil.All(pb::Action::STOP).at(0).status(), 86);
  }
}

TEST(Countdown, ALimitFailsNoCommunicatorThatOnlyHasACallInFlight) {
  Vigil vigil(pb::Policy::ERROR);
  vigil.policy.set_stall_limit_ns(Duration(100s).count());
  const auto also_working = [](Duration waited) {
    Scene scene = LongWait(waited);
    Group(scene, {0, 1}, 500s);
    scene.process(0).mutable_members()->SwapElements(0, 1);
    scene[0].Waits(AllReduce(), 10ms);
    return scene;
  };
  Age(vigil, also_working, 105s);
  ASSERT_EQ(vigil.All(pb::Action::ERROR).size(), 1U);
  const pb::Action error = vigil.All(pb::Action::ERROR)[0];
  for (const pb::Action::Target& target : error.targets())
    EXPECT_EQ(target.communicators_size(), 1);
}

TEST(Countdown, AWaitThatCameBackUntoldIsReportedBeforeItIsActedOn) {
  Vigil vigil;
  vigil.policy.set_stall_limit_ns(Duration(100s).count());
  Age(vigil, LongWait, 70s);
  const auto next = [](Duration waited) {
    Scene scene(3);
    for (const int rank : {0, 1, 2}) scene[rank].Finished(AllReduce(), 200s);
    for (const int rank : {0, 1}) {
      if (waited > 0s) scene[rank].Waits(AllReduce(), waited);
    }
    return scene;
  };
  vigil.Keep(next(0s), 1s);
  Age(vigil, next, 99s);
  EXPECT_EQ(vigil.report().findings(0).news(), pb::Finding::ENDING);
  Age(vigil, next, 5s, /*already=*/99s);
  EXPECT_EQ(vigil.report().findings(0).news(), pb::Finding::REPORT);
  EXPECT_EQ(vigil.report().findings(0).alarms(), 2U);
}

TEST(Countdown, ALimitIsReachedHoweverSeldomTheLeaderLooks) {
  Vigil vigil;
  vigil.interval = 8s;
  vigil.policy.set_stall_limit_ns(Duration(100s).count());
  EXPECT_EQ(vigil.Keep(LongWait(1h), 80s).Stopped(), (RankSet{0, 1, 2}));
}

TEST(Countdown, ShorterWaitsDoNotAddUpToALimit) {
  Vigil vigil;
  vigil.policy.set_stall_limit_ns(Duration(100s).count());
  for (int request = 0; request < 4; ++request) {
    Scene idle(2);
    for (int call = 0; call < request; ++call) {
      for (const int rank : {0, 1}) idle[rank].Finished(AllReduce(), 100s);
    }
    for (Duration waited = 1s; waited < 100s; waited += 1s) {
      Scene scene = idle;
      scene[1].Waits(AllReduce(), waited);
      vigil.Keep(scene, 1s);
    }
  }
  EXPECT_EQ(vigil.report().findings_size(), 1);
  EXPECT_EQ(vigil.Stopped(), RankSet());
}

}  // namespace
}  // namespace hangsight
