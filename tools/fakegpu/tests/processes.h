// Runs a test in child processes. The libraries read their switches once and do not survive a
// fork, so the test program itself must never call them.
#pragma once

#include <gtest/gtest.h>
#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <map>
#include <string>

namespace fakegpu::test {

using Environment = std::map<std::string, std::string>;

// Runs `body` once for each rank, and fails if any process fails, crashes or takes too long. The
// children see no switches except those given, and NCCL_SOCKET_IFNAME=lo.
void RunProcesses(int count, const Environment& environment, const std::function<void(int)>& body);
void RunProcess(const Environment& environment, const std::function<void()>& body);

// The rest of the functions are for the children.

int OwnRank();
int ProcessCount();
pid_t ProcessOf(int rank);
void Barrier();

// Copies rank 0's value to all ranks.
void ShareBytes(void* data, size_t size);

// Ends this process at once, as if it had been killed, without failing the test.
void Vanish();

// Waits until every other thread of every rank is asleep. Whatever is unfinished by then is
// blocked rather than slow, which lets a test assert a hang without a timeout.
void Settle();

void WaitUntil(const std::function<bool()>& condition);

// All ranks make `call`, and no rank's returns before `late_rank` has made it too.
void ExpectWaitsFor(int late_rank, const std::function<void()>& call);

// `call` blocks until `release` has been called, on another thread.
void ExpectBlocksUntil(const std::function<void()>& release, const std::function<void()>& call);

class TemporaryDirectory {
 public:
  TemporaryDirectory();
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  ~TemporaryDirectory() { std::filesystem::remove_all(path_); }

  std::string operator/(const std::string& name) const { return path_ + "/" + name; }

 private:
  std::string path_;
};

bool Shell(const std::string& command);

}  // namespace fakegpu::test
