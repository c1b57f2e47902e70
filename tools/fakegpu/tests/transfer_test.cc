#include "ranks.h"

namespace fakegpu::test {
namespace {

const Environment kEager = {{"FAKEGPU_EAGER_BYTES", "8"}};

TEST(Transfer, MessagesArriveInOrder) {
  RunRanks(2, {}, [](Rank& rank) {
    if (rank.index == 0) {
      Group([&] {
        rank.Send({1}, 1);
        rank.Send({2}, 1);
      });
      EXPECT_OK(cudaStreamSynchronize(rank.stream));
    } else {
      EXPECT_EQ(rank.Read(rank.Receive(1, 0), 1)[0], 1);
      EXPECT_EQ(rank.Read(rank.Receive(1, 0), 1)[0], 2);
    }
  });
}

TEST(Transfer, FirstOneInEachDirectionBlocksTheHost) {
  RunProcesses(2, {}, [](int) {
    const Rank rank = Join();
    for (int sender : {0, 1}) {
      ExpectWaitsFor(1, [&] {
        if (rank.index == sender) return rank.Send({1}, 1 - sender);
        rank.Receive(1, sender);
      });
    }
    EXPECT_OK(cudaStreamSynchronize(rank.stream));
  });
}

TEST(Transfer, UngroupedExchangeDeadlocks) {
  RunRanks(2, {}, [](Rank& rank) {
    rank.Send({1}, 1 - rank.index);
    rank.Receive(1, 1 - rank.index);
    ExpectHung(rank.stream);
  });
}

TEST(Transfer, SendToSelfNeedsItsReceive) {
  RunRanks(1, {}, [](Rank& rank) {
    EXPECT_EQ(ncclSend(OnDevice({1}), 1, ncclFloat, 0, rank.comm, rank.stream), ncclInvalidUsage);
  });
}

TEST(Eager, SmallSendOutlivesItsSender) {
  RunRanks(2, kEager, [](Rank& rank) {
    if (rank.index == 0) {
      rank.Send({1, 2}, 1);
      EXPECT_OK(cudaStreamSynchronize(rank.stream));
    }
    Barrier();
    if (rank.index == 0) Vanish();
    Settle();
    EXPECT_EQ(rank.Read(rank.Receive(2, 0), 2), (Floats{1, 2}));
  });
}

TEST(Eager, LargerSendStillWaits) {
  RunRanks(2, kEager, [](Rank& rank) {
    if (rank.index == 0) {
      rank.Send({1, 2, 3}, 1);
      ExpectHung(rank.stream);
    }
    Barrier();
  });
}

// Rank 0 gets eight calls ahead of rank 1, and no further.
void ExpectEightSlots(const std::function<void(const Rank&)>& call) {
  RunRanks(2, kEager, [&](Rank& rank) {
    if (rank.index == 0) {
      for (int i = 0; i < 8; ++i) call(rank);
      EXPECT_OK(cudaStreamSynchronize(rank.stream));
      call(rank);
      ExpectHung(rank.stream);
    }
    Barrier();
    for (int i = 0; rank.index == 1 && i < 9; ++i) call(rank);
    EXPECT_OK(cudaStreamSynchronize(rank.stream));
  });
}

TEST(Eager, SenderRunsEightAhead) {
  ExpectEightSlots([](const Rank& rank) {
    if (rank.index == 0) return rank.Send({1}, 1);
    rank.Receive(1, 0);
  });
}

TEST(Eager, BroadcastRootRunsEightAhead) {
  ExpectEightSlots([](const Rank& rank) { rank.Broadcast({1}, 0); });
}

}  // namespace
}  // namespace fakegpu::test
