// The test program interposes on some of NCCL's exports, as a preloaded library would.
#include <atomic>

#include "ranks.h"

#define COUNT_CALLS(name, parameters, arguments) \
  static std::atomic<int> name##_calls;          \
  ncclResult_t name parameters {                 \
    ++name##_calls;                              \
    return p##name arguments;                    \
  }

COUNT_CALLS(ncclCommGetAsyncError, (ncclComm_t comm, ncclResult_t* error), (comm, error))
COUNT_CALLS(ncclGetUniqueId, (ncclUniqueId * id), (id))
COUNT_CALLS(ncclGetVersion, (int* version), (version))
COUNT_CALLS(ncclGroupEnd, (), ())
COUNT_CALLS(ncclCommDeregister, (ncclComm_t comm, void* handle), (comm, handle))
COUNT_CALLS(ncclBroadcast,
            (const void* input, void* output, size_t count, ncclDataType_t type, int root,
             ncclComm_t comm, cudaStream_t stream),
            (input, output, count, type, root, comm, stream))

namespace fakegpu::test {
namespace {

TEST(Reentry, EveryOperationAsksForTheAsyncError) {
  RunRanks(1, {}, [](Rank& rank) {
    ncclCommGetAsyncError_calls = 0;
    rank.AllReduce({1});
    rank.AllReduce({1});
    EXPECT_EQ(ncclCommGetAsyncError_calls, 2);
  });
}

TEST(Reentry, BcastCallsBroadcast) {
  RunRanks(1, {}, [](Rank& rank) {
    EXPECT_OK(ncclBcast(OnDevice({1}), 1, ncclFloat, 0, rank.comm, rank.stream));
    EXPECT_EQ(ncclBroadcast_calls, 1);
  });
}

TEST(Reentry, InitAllMakesAnIdAndInOlderVersionsAGroup) {
  for (const bool older : {false, true}) {
    RunProcess({{"FAKEGPU_NCCL_VERSION", older ? "22403" : "22501"}}, [&] {
      ncclComm_t comms[2];
      EXPECT_OK(ncclCommInitAll(comms, 2, nullptr));
      EXPECT_EQ(ncclGetUniqueId_calls, 1);
      EXPECT_EQ(ncclGetVersion_calls, 2);
      EXPECT_EQ(ncclGroupEnd_calls, older ? 1 : 0);
    });
  }
}

TEST(Reentry, DestroyDeregistersWindows) {
  RunRanks(2, {}, [](Rank& rank) {
    ncclWindow_t window = nullptr;
    ExpectWaitsFor(
        1, [&] { EXPECT_OK(ncclCommWindowRegister(rank.comm, OnDevice({1}), 4, &window, 0)); });
    EXPECT_OK(ncclCommDestroy(rank.comm));
    EXPECT_EQ(ncclCommDeregister_calls, 1);
  });
}

}  // namespace
}  // namespace fakegpu::test
