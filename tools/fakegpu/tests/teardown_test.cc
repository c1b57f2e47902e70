#include "ranks.h"

namespace fakegpu::test {
namespace {

void ExpectWaitsForPendingWork(ncclResult_t (*teardown)(ncclComm_t)) {
  RunRanks(2, {}, [&](Rank& rank) {
    ExpectWaitsFor(1, [&] {
      rank.AllReduce({1});
      EXPECT_OK(teardown(rank.comm));
    });
  });
}

// Rank 0 has a collective pending that rank 1 never joins.
void WithHungCollective(const std::function<void(Rank&)>& body) {
  RunRanks(2, {}, [&](Rank& rank) {
    if (rank.index == 0) {
      rank.AllReduce({1});
      ExpectHung(rank.stream);
      body(rank);
      EXPECT_OK(cudaStreamSynchronize(rank.stream));
    }
    Barrier();
  });
}

TEST(Teardown, DestroyWaitsForPendingWork) {
  ExpectWaitsForPendingWork(ncclCommDestroy);
}

TEST(Teardown, FinalizeWaitsForPendingWork) {
  ExpectWaitsForPendingWork(ncclCommFinalize);
}

TEST(Teardown, AbortFreesTheStreamAndTheHandle) {
  WithHungCollective([](Rank& rank) {
    EXPECT_OK(ncclCommAbort(rank.comm));
    EXPECT_EQ(ncclCommCount(rank.comm, &rank.size), ncclInvalidArgument);
    EXPECT_OK(ncclCommAbort(nullptr));
  });
}

TEST(Teardown, AbortReleasesABlockedFinalize) {
  WithHungCollective([](Rank& rank) {
    ExpectBlocksUntil([&] { EXPECT_OK(ncclCommAbort(rank.comm)); },
                      [&] { ncclCommFinalize(rank.comm); });
  });
}

TEST(Teardown, RevokeFreesTheStreamAndRefusesMoreWork) {
  WithHungCollective([](Rank& rank) {
    EXPECT_OK(ncclCommRevoke(rank.comm, NCCL_REVOKE_DEFAULT));
    EXPECT_EQ(ncclBcast(OnDevice({1}), 1, ncclFloat, 0, rank.comm, rank.stream), ncclInvalidUsage);
  });
}

}  // namespace
}  // namespace fakegpu::test
