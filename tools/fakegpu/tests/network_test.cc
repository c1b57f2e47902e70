#include <arpa/inet.h>
#include <sched.h>
#include <unistd.h>

#include <cstring>
#include <fstream>

#include "ranks.h"

namespace fakegpu::test {
namespace {

std::string HostIn(const ncclUniqueId& id) {
  sockaddr_in address;
  std::memcpy(&address, id.internal + 8, sizeof address);
  return inet_ntoa(address.sin_addr);
}

class Namespaces : public testing::Test {
 protected:
  void SetUp() override {
    if (!Ip("link add eth0 type veth peer name eth1", "unshare --map-root-user --net")) {
      GTEST_SKIP() << "needs unshare, ip and permission to make network namespaces";
    }
  }

  // Runs two ranks, each in a network namespace of its own: 10.9.0.1 and 10.9.0.2 on eth0.
  static void RunHosts(const Environment& environment, const std::function<void(int)>& body) {
    RunProcess({}, [&] {
      const uid_t user = geteuid();
      ASSERT_EQ(unshare(CLONE_NEWUSER), 0);
      std::ofstream("/proc/self/uid_map") << "0 " + std::to_string(user) + " 1";
      RunProcesses(2, environment, [&](int rank) {
        ASSERT_EQ(unshare(CLONE_NEWNET), 0);
        Barrier();
        const std::string peer = std::to_string(ProcessOf(1));
        ASSERT_TRUE(rank == 1 || Ip("link add eth0 type veth peer name eth0 netns " + peer));
        Barrier();
        ASSERT_TRUE(Ip("address add 10.9.0." + std::to_string(rank + 1) + "/24 dev eth0"));
        ASSERT_TRUE(Ip("link set eth0 up") && Ip("link set lo up"));
        Barrier();
        body(rank);
      });
    });
  }

 private:
  static bool Ip(const std::string& arguments, const std::string& launcher = "") {
    return Shell("PATH=$PATH:/usr/sbin:/sbin; " + launcher + " ip " + arguments);
  }
};

TEST_F(Namespaces, CountAsHostsAndCarryData) {
  RunHosts({{"NCCL_SOCKET_IFNAME", ""}}, [](int index) {
    const ncclUniqueId id = PrepareInit();
    EXPECT_EQ(HostIn(id), "10.9.0.1");
    EXPECT_OK(cudaSetDevice(0));
    ncclComm_t comm = nullptr;
    EXPECT_OK(ncclCommInitRank(&comm, 2, id, index));
    Rank(comm).Connect();
    Barrier();
  });
}

TEST_F(Namespaces, InterfaceFilterPicksTheAddress) {
  RunHosts({}, [](int rank) {
    const auto host_for = [](const char* filter) -> std::string {
      setenv("NCCL_SOCKET_IFNAME", filter, 1);
      ncclUniqueId id;
      return ncclGetUniqueId(&id) == ncclSuccess ? HostIn(id) : "none";
    };
    const std::string own = "10.9.0." + std::to_string(rank + 1);
    EXPECT_EQ(host_for("ib,eth"), own);
    EXPECT_EQ(host_for("=eth0"), own);
    EXPECT_EQ(host_for("=eth"), "none");
    EXPECT_EQ(host_for("^eth"), "127.0.0.1");
    Barrier();
  });
}

TEST_F(Namespaces, FixedRootGivesEveryRankTheSameReusableId) {
  const Environment environment = {{"NCCL_COMM_ID", "10.9.0.1:4000"}, {"NCCL_SOCKET_IFNAME", ""}};
  RunHosts(environment, [](int index) {
    ncclUniqueId id;
    EXPECT_OK(ncclGetUniqueId(&id));
    EXPECT_EQ(std::memcmp(&id, "\x80\x02\x80\x02\x80\x02\x80\x02", 8), 0);
    for (int round = 0; round < 2; ++round) {
      ncclComm_t comm = nullptr;
      EXPECT_OK(ncclCommInitRank(&comm, 2, id, index));
      Rank(comm).ExpectWorks();
    }
    Barrier();
  });
}

// In a namespace, so that no other process can take over the root's port.
TEST_F(Namespaces, AnOrdinaryIdWorksOnce) {
  RunHosts({{"NCCL_SOCKET_RETRY_CNT", "0"}, {"NCCL_SOCKET_IFNAME", "eth0"}}, [](int rank) {
    const ncclUniqueId id = PrepareInit();
    ncclComm_t comm = nullptr;
    EXPECT_OK(ncclCommInitRank(&comm, 2, id, rank));
    if (rank == 1) {
      EXPECT_EQ(ncclCommInitRank(&comm, 2, id, rank), ncclRemoteError);
    }
    Barrier();
  });
}

}  // namespace
}  // namespace fakegpu::test
