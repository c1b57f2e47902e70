#include <arpa/inet.h>

#include <cstring>

#include "ranks.h"

namespace fakegpu::test {
namespace {

Environment Version(const char* code) {
  return {{"FAKEGPU_NCCL_VERSION", code}};
}

// The id is made in memory that was filled with 'x'.
void ExpectLayout(const Environment& environment, size_t address_offset, char tail) {
  RunProcess(environment, [&] {
    ncclUniqueId id;
    std::memset(&id, 'x', sizeof id);
    EXPECT_OK(ncclGetUniqueId(&id));
    sockaddr_in address;
    std::memcpy(&address, id.internal + address_offset, sizeof address);
    EXPECT_EQ(address.sin_family, AF_INET);
    EXPECT_STREQ(inet_ntoa(address.sin_addr), "127.0.0.1");
    EXPECT_NE(address.sin_port, 0);
    EXPECT_EQ(std::string(id.internal + 40, 88), std::string(88, tail));
  });
}

TEST(Version, DecidesTheLayoutOfTheId) {
  ExpectLayout({}, 8, 0);
  ExpectLayout(Version("22203"), 8, 'x');
  ExpectLayout(Version("21403"), 0, 0);
}

TEST(Version, IsTheHeadersUnlessSwitched) {
  const auto expect_version = [](const Environment& environment, int expected) {
    RunProcess(environment, [&] {
      int version = 0;
      EXPECT_OK(ncclGetVersion(&version));
      EXPECT_EQ(version, expected);
    });
  };
  expect_version({}, NCCL_VERSION_CODE);
  expect_version(Version("21903"), 21903);
}

TEST(Version, NewerCallsAreRefused) {
  RunRanks(2, Version("21403"), [](Rank& rank) {
    ncclComm_t child = nullptr;
    EXPECT_EQ(ncclCommSplit(rank.comm, 0, 0, &child, nullptr), ncclInvalidUsage);
  });
}

TEST(Version, MixturesAreRefusedOnlyByNewerOnes) {
  for (const bool checks : {false, true}) {
    RunProcesses(2, Version(checks ? "22304" : "22105"), [&](int rank) {
      if (rank == 1) setenv("FAKEGPU_NCCL_VERSION", checks ? "22403" : "22203", 1);
      ncclComm_t comm = nullptr;
      EXPECT_EQ(ncclCommInitRank(&comm, 2, PrepareInit(), rank),
                checks ? ncclInvalidUsage : ncclSuccess);
      Barrier();
    });
  }
}

TEST(Version, EmptyCollectivesTakeASlotOnlyInOlderOnes) {
  for (const bool takes_slot : {false, true}) {
    RunRanks(2, Version(takes_slot ? "21903" : "22003"), [&](Rank& rank) {
      if (rank.index == 0) {
        rank.AllReduce({});
        Settle();
        EXPECT_EQ(cudaStreamQuery(rank.stream), takes_slot ? cudaErrorNotReady : cudaSuccess);
      }
      Barrier();
    });
  }
}

TEST(Version, FirstCollectiveDoesNotBlockWithoutRuntimeConnection) {
  for (const Environment& environment : {Version("22105"), {{"NCCL_RUNTIME_CONNECT", "0"}}}) {
    RunProcesses(2, environment, [](int index) {
      const Rank rank = Join();
      if (index == 0) rank.AllReduce({1});
      Barrier();
    });
  }
}

}  // namespace
}  // namespace fakegpu::test
