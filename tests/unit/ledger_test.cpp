#include "watcher/ledger.h"

#include <gtest/gtest.h>

namespace hangsight {
namespace {

pb::Checkpoints FirstCallOf(uint64_t communicator, uint64_t hash) {
  pb::Checkpoints checkpoints;
  checkpoints.mutable_channel()->set_communicator(communicator);
  checkpoints.add_seqs(1);
  checkpoints.add_hashes(hash);
  return checkpoints;
}

TEST(Ledger, ForgetsOldCommunicatorsOfAJobThatIsNeverPulled) {
  constexpr uint64_t kLast = 6000;
  const auto at = [](uint64_t second) { return Instant(std::chrono::seconds(second)); };
  Ledger ledger;
  for (uint64_t key = 1; key <= kLast; ++key) ledger.Record(FirstCallOf(key, 7), at(key));
  EXPECT_FALSE(ledger.Record(FirstCallOf(1, 8), at(kLast)));
  EXPECT_TRUE(ledger.Record(FirstCallOf(kLast, 8), at(kLast)));
}

}  // namespace
}  // namespace hangsight
