#include <numeric>

#include "ranks.h"

namespace fakegpu::test {
namespace {

// Rank r's holds 10r, 10r + 1 and so on.
Floats Ramp(const Rank& rank, size_t count) {
  Floats values(count);
  std::iota(values.begin(), values.end(), 10 * rank.index);
  return values;
}

TEST(Collective, AllReduceAppliesEachReduction) {
  RunRanks(4, {}, [](Rank& rank) {
    const std::map<ncclRedOp_t, Floats> expected = {{ncclSum, {60, 64}},
                                                    {ncclProd, {0, 7161}},
                                                    {ncclMin, {0, 1}},
                                                    {ncclMax, {30, 31}},
                                                    {ncclAvg, {15, 16}}};
    for (const auto& [op, result] : expected) {
      EXPECT_EQ(rank.Read(rank.AllReduce(Ramp(rank, 2), op), 2), result) << op;
    }
  });
}

template <typename Bits>
void ExpectSumOfTwo(const Rank& rank, ncclDataType_t type, Bits value, Bits sum) {
  void* buffer = Upload(&value, sizeof value);
  EXPECT_OK(ncclAllReduce(buffer, buffer, 1, type, ncclSum, rank.comm, rank.stream));
  EXPECT_OK(cudaStreamSynchronize(rank.stream));
  Download(&value, buffer, sizeof value);
  EXPECT_EQ(value, sum) << "datatype " << type;
}

TEST(Collective, ReducesEveryDatatype) {
  RunRanks(2, {}, [](Rank& rank) {
    ExpectSumOfTwo<int8_t>(rank, ncclInt8, -3, -6);
    ExpectSumOfTwo<uint8_t>(rank, ncclUint8, 200, 144);
    ExpectSumOfTwo<int32_t>(rank, ncclInt32, -70000, -140000);
    ExpectSumOfTwo<uint32_t>(rank, ncclUint32, 1U << 30, 1U << 31);
    ExpectSumOfTwo<int64_t>(rank, ncclInt64, -(1L << 40), -(1L << 41));
    ExpectSumOfTwo<uint64_t>(rank, ncclUint64, 1UL << 62, 1UL << 63);
    ExpectSumOfTwo<double>(rank, ncclFloat64, 0.1, 0.2);
    // The bit patterns of 1 and 2.
    ExpectSumOfTwo<uint16_t>(rank, ncclFloat16, 0x3c00, 0x4000);
    ExpectSumOfTwo<uint16_t>(rank, ncclBfloat16, 0x3f80, 0x4000);
    ExpectSumOfTwo<uint8_t>(rank, ncclFloat8e4m3, 0x38, 0x40);
    ExpectSumOfTwo<uint8_t>(rank, ncclFloat8e5m2, 0x3c, 0x40);
  });
}

TEST(Collective, PreMulSumUsesEachRanksScalar) {
  RunRanks(2, {}, [](Rank& rank) {
    float scalar = rank.index == 0 ? 2 : 5;
    ncclRedOp_t op{};
    EXPECT_OK(
        ncclRedOpCreatePreMulSum(&op, &scalar, ncclFloat, ncclScalarHostImmediate, rank.comm));
    EXPECT_EQ(rank.Read(rank.AllReduce({10}, op), 1)[0], 70);
  });
}

TEST(Collective, EachPatternMovesItsData) {
  RunRanks(3, {}, [](Rank& rank) {
    const float* input = OnDevice(Ramp(rank, 3));
    const auto run = [&](auto collective, auto... op_and_root) {
      float* output = OnDevice({-1, -1, -1});
      EXPECT_OK(collective(input, output, 1, ncclFloat, op_and_root..., rank.comm, rank.stream));
      return rank.Read(output, 3);
    };
    const float r = rank.index;
    const Floats untouched = {-1, -1, -1};
    EXPECT_EQ(run(ncclBroadcast, 2), (Floats{20, -1, -1}));
    EXPECT_EQ(run(ncclReduce, ncclSum, 1), (r == 1 ? Floats{30, -1, -1} : untouched));
    EXPECT_EQ(run(ncclAllGather), (Floats{0, 10, 20}));
    EXPECT_EQ(run(ncclReduceScatter, ncclSum), (Floats{30 + 3 * r, -1, -1}));
    EXPECT_EQ(run(ncclAlltoAll), (Floats{r, 10 + r, 20 + r}));
    EXPECT_EQ(run(ncclGather, 1), (r == 1 ? Floats{0, 10, 20} : untouched));
    EXPECT_EQ(run(ncclScatter, 2), (Floats{20 + r, -1, -1}));
  });
}

TEST(Collective, MovesMoreThanASocketHolds) {
  RunRanks(2, {}, [](Rank& rank) {
    const Floats values = Ramp(rank, 2 << 20);
    const Floats sums = rank.Read(rank.AllReduce(values), values.size());
    for (size_t i = 0; i < sums.size(); i += 997) ASSERT_EQ(sums[i], 2 * i + 10);
  });
}

TEST(Collective, CopiesMatchByBytes) {
  RunRanks(2, {}, [](Rank& rank) {
    float* buffer = OnDevice(Ramp(rank, 2));
    const auto [count, type] = rank.index == 0 ? std::pair(2, ncclFloat) : std::pair(8, ncclInt8);
    EXPECT_OK(ncclBcast(buffer, count, type, 1, rank.comm, rank.stream));
    EXPECT_EQ(rank.Read(buffer, 2), (Floats{10, 11}));
  });
}

TEST(Collective, WaitsForEarlierWorkOnEveryRank) {
  RunRanks(2, {}, [](Rank& rank) {
    Gate gate(rank.stream);
    if (rank.index == 0) gate.Open();
    const float* buffer = rank.AllReduce({1});
    ExpectHung(rank.stream);
    Barrier();
    gate.Open();
    EXPECT_EQ(rank.Read(buffer, 1)[0], 2);
  });
}

TEST(Collective, OneCommunicatorOrdersItsStreams) {
  RunRanks(1, {}, [](Rank& rank) {
    const Gate gate(rank.stream);
    rank.AllReduce({1});
    rank.stream = NewStream();
    rank.AllReduce({1});
    ExpectHung(rank.stream);
  });
}

TEST(Collective, FirstOneBlocksTheHost) {
  RunProcesses(3, {}, [](int) {
    const Rank rank = Join();
    ExpectWaitsFor(2, [&] { rank.AllReduce({1}); });
    rank.ExpectWorks();
  });
}

TEST(Collective, OnlyTheOutermostGroupEndLaunches) {
  RunRanks(2, {}, [](Rank& rank) {
    const float* buffer = nullptr;
    Group([&] {
      Group([&] { buffer = rank.AllReduce({1}); });
      EXPECT_EQ(rank.Read(buffer, 1)[0], 1);
    });
    EXPECT_EQ(rank.Read(buffer, 1)[0], 2);
    EXPECT_EQ(ncclGroupEnd(), ncclInvalidUsage);
  });
}

TEST(Collective, ARefusedCallDiscardsItsGroup) {
  RunRanks(2, {}, [](Rank& rank) {
    if (rank.index == 1) {
      EXPECT_OK(ncclGroupStart());
      float* buffer = rank.AllReduce({1, 2, 3});
      EXPECT_EQ(ncclBcast(buffer, 1, ncclFloat, 2, rank.comm, rank.stream), ncclInvalidArgument);
      EXPECT_EQ(ncclGroupEnd(), ncclInvalidArgument);
      EXPECT_STREQ(ncclGetLastError(nullptr), "invalid root or peer 2 among 2 ranks");
    }
    rank.ExpectWorks();
  });
}

}  // namespace
}  // namespace fakegpu::test
