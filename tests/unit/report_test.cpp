#include <gtest/gtest.h>

#include <csignal>
#include <fstream>

#include "report/json.h"
#include "report/saved.h"
#include "report/text.h"
#include "report/words.h"
#include "unit/scene.h"

namespace hangsight {
namespace {

namespace fs = std::filesystem;

pb::Report ReportOf(const Scene& scene) {
  pb::Report report = SplitIntoJobs(scene.snapshot).at(0)->Describe();
  *report.add_findings() = scene.Only();
  return report;
}

Scene Killing() {
  Scene scene(4);
  for (const int rank : {0, 1, 3}) scene[rank].Waits(AllReduce());
  scene[2].Killed(SIGKILL);
  return scene;
}

TEST(Text, FoldsRanksIntoRangesOfBoundedLength) {
  EXPECT_EQ(Ranges({0, 1, 3, 5, 6, 7}), "0-1,3,5-7");
  RankSet even;
  for (int rank = 0; rank < 1000; rank += 2) even.insert(rank);
  EXPECT_EQ(Ranges(even), "0,2,4,6,8,10,12,14,16,18,20,22 and 488 more");
}

TEST(Text, SaysWhoWhatAndWhatFollows) {
  EXPECT_EQ(FindingText(Killing().Only()),
            "hangsight: rank 2 (node2, pid 4002, GPU 0) was killed by SIGKILL without calling an "
            "all_reduce. Ranks 0-1,3 are stuck and cannot recover.\n"
            "  communicator 0 (4 ranks), collective #2\n"
            "    ranks 0-1,3   all_reduce  8 x float32 sum\n"
            "    rank  2       not called; got as far as #1\n"
            "  last calls, oldest first\n"
            "    rank  2   all_reduce  8 x float32 sum\n");
}

TEST(Text, StaysShortWhenEveryRankDiffers) {
  Scene scene(500);
  for (int rank = 0; rank < 500; ++rank) scene[rank].Waits(AllReduce(rank + 1));
  EXPECT_LT(FindingText(scene.Only()).size(), 1200U);
}

TEST(Text, NamesFromTheJobStayText) {
  Scene scene = Killing();
  scene.snapshot.mutable_nodes(2)->set_host("\x1b[2J\n\xff");
  scene[0].member().set_name("\x1b]0;title");
  const pb::Report report = ReportOf(scene);
  EXPECT_EQ(ReportText(report).find('\x1b'), std::string::npos);
  EXPECT_NE(ReportJson({report}).find("\\u001b[2J\\n\xEF\xBF\xBD"), std::string::npos);
}

TEST(Saved, NoPrefixOfAFilePassesForAReport) {
  const pb::Report report = ReportOf(Killing());
  const std::string bytes = EncodeReport(report);
  EXPECT_EQ(DecodeReport(bytes).SerializeAsString(), report.SerializeAsString());
  for (size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_THROW(DecodeReport(bytes.substr(0, size)), std::runtime_error) << size;
  }
}

class SavedDirectory : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(directory); }

  void Save(const std::string& job, int64_t found_at, const std::string& node, int revision) {
    pb::Report report;
    report.set_name(job);
    report.set_found_at_ms(found_at);
    report.set_revision(revision);
    SaveReport(directory, node, report);
  }

  const fs::path directory = fs::path(testing::TempDir()) / ("saved-" + std::to_string(getpid()));
};

TEST_F(SavedDirectory, GivesTheLatestRevisionOfTheNewestJob) {
  Save("new", 2, "a", 1);
  Save("new", 2, "b", 3);
  Save("new", 2, "c", 2);
  Save("old", 1, "a", 9);
  const pb::Report report = LoadReport(directory).report;
  EXPECT_EQ(report.name(), "new");
  EXPECT_EQ(report.revision(), 3U);
}

TEST_F(SavedDirectory, OneDamagedCopyIsNamedAndAnotherUsed) {
  Save("job", 1, "a", 1);
  std::ofstream(directory / "job/b.hangsight") << "hangs";
  const LoadedReport loaded = LoadReport(directory);
  EXPECT_EQ(loaded.report.name(), "job");
  EXPECT_EQ(loaded.problems.size(), 1U);
}

TEST_F(SavedDirectory, NamesCannotLeadOutOfIt) {
  Save("../up", 1, "/a", 1);
  EXPECT_TRUE(fs::exists(directory / "_.._up/_a.hangsight"));
}

}  // namespace
}  // namespace hangsight
