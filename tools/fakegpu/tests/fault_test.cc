// Missing, mismatched, dead and unreachable peers.
#include <fstream>

#include "ranks.h"

namespace fakegpu::test {
namespace {

const Environment kCompletes = {{"FAKEGPU_MISMATCH", "complete"}};

// Rank 0 makes one call and the others another. The calls return, and no stream finishes.
void ExpectMismatchHangs(int count, const std::function<void(const Rank&, bool odd)>& call) {
  RunRanks(count, {}, [&](Rank& rank) {
    call(rank, rank.index == 0);
    Barrier();
    ExpectHung(rank.stream);
    EXPECT_OK(AsyncError(rank.comm));
    Barrier();
  });
}

TEST(MissingPeer, HangsTheStreamUntilItArrives) {
  RunRanks(3, {}, [](Rank& rank) {
    const float* buffer = nullptr;
    if (rank.index != 2) {
      buffer = rank.Broadcast({5}, 0);
      ExpectHung(rank.stream);
    }
    Barrier();
    if (rank.index == 2) buffer = rank.Broadcast({0}, 0);
    EXPECT_EQ(rank.Read(buffer, 1)[0], 5);
  });
}

TEST(Mismatch, CountHangs) {
  ExpectMismatchHangs(3, [](const Rank& rank, bool odd) { rank.AllReduce(Floats(odd ? 3 : 2)); });
}

TEST(Mismatch, ReductionHangs) {
  ExpectMismatchHangs(
      3, [](const Rank& rank, bool odd) { rank.AllReduce({1}, odd ? ncclMax : ncclSum); });
}

TEST(Mismatch, DatatypeHangs) {
  ExpectMismatchHangs(3, [](const Rank& rank, bool odd) {
    float* buffer = OnDevice({1});
    EXPECT_OK(ncclAllReduce(buffer, buffer, 1, odd ? ncclInt32 : ncclFloat, ncclSum, rank.comm,
                            rank.stream));
  });
}

TEST(Mismatch, RootHangs) {
  ExpectMismatchHangs(3, [](const Rank& rank, bool odd) { rank.Broadcast({1}, odd ? 1 : 2); });
}

TEST(Mismatch, OperationHangs) {
  ExpectMismatchHangs(
      3, [](const Rank& rank, bool odd) { odd ? rank.Broadcast({1}, 0) : rank.AllReduce({1}); });
}

TEST(Mismatch, GroupingHangs) {
  ExpectMismatchHangs(3, [](const Rank& rank, bool odd) {
    const auto calls = [&] {
      rank.AllReduce({1});
      rank.AllReduce({2});
    };
    odd ? Group(calls) : calls();
  });
}

TEST(Mismatch, TransferSizeHangs) {
  ExpectMismatchHangs(2, [](const Rank& rank, bool odd) {
    if (odd) return rank.Send({1}, 1);
    rank.Receive(3, 0);
  });
}

TEST(Mismatch, CollectiveCanCompleteWithWrongData) {
  RunRanks(3, kCompletes, [](Rank& rank) {
    const Floats expected = rank.index == 1 ? Floats{3, 1} : Floats{3};
    EXPECT_EQ(rank.Read(rank.AllReduce(Floats(expected.size(), 1)), expected.size()), expected);
    rank.ExpectWorks();
  });
}

TEST(Mismatch, TransferCanCompleteWithWrongData) {
  RunRanks(2, kCompletes, [](Rank& rank) {
    if (rank.index == 0) {
      rank.Send({7}, 1);
    } else {
      EXPECT_EQ(rank.Read(rank.Receive(2, 0), 2), (Floats{7, 0}));
    }
    rank.ExpectWorks();
  });
}

TEST(PeerDeath, IsASilentHangByDefault) {
  RunRanks(2, {}, [](Rank& rank) {
    if (rank.index == 1) Vanish();
    rank.AllReduce({1});
    ExpectHung(rank.stream);
    EXPECT_OK(AsyncError(rank.comm));
  });
}

TEST(PeerDeath, CanBeAnAsynchronousErrorThatLeavesTheStreamHung) {
  RunRanks(3, {{"FAKEGPU_PEER_DEATH", "error"}}, [](Rank& rank) {
    if (rank.index == 2) Vanish();
    rank.AllReduce({1});
    WaitUntil([&] { return AsyncError(rank.comm) == ncclRemoteError; });
    ExpectHung(rank.stream);
  });
}

TEST(LinkDown, StallsTrafficWhileTheFileExists) {
  const TemporaryDirectory directory;
  const std::string path = directory / "down";
  RunRanks(2, {{"FAKEGPU_LINK_DOWN", path}}, [&](Rank& rank) {
    const auto expect_stall = [&](const std::function<void()>& call) {
      Barrier();
      std::ofstream(path).close();
      Barrier();
      call();
      ExpectHung(rank.stream);
      Barrier();
      std::remove(path.c_str());
      EXPECT_OK(cudaStreamSynchronize(rank.stream));
    };
    expect_stall([&] { rank.AllReduce({1}); });
    expect_stall([&] { rank.index == 0 ? rank.Send({1}, 1) : void(rank.Receive(1, 0)); });
  });
}

TEST(Switches, ABadValueIsAnError) {
  RunProcess({{"FAKEGPU_MISMATCH", "sometimes"}}, [] {
    ncclUniqueId id;
    EXPECT_EQ(ncclGetUniqueId(&id), ncclInvalidArgument);
    EXPECT_STREQ(ncclGetLastError(nullptr),
                 "fakegpu: FAKEGPU_MISMATCH=sometimes is invalid: expected hang or complete");
  });
}

}  // namespace
}  // namespace fakegpu::test
