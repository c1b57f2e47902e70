// A rank that makes calls at a steady rate, and sleeps between them. See paced.py.

#include <cuda_runtime_api.h>
#include <nccl.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// Faster calls come in batches.
constexpr auto kShortestSleep = 1ms;

std::string Setting(const char* name) {
  const char* value = std::getenv(name);
  if (value != nullptr) return value;
  std::fprintf(stderr, "paced_rank: %s is not set\n", name);
  std::exit(2);
}

void Require(ncclResult_t result) {
  if (result == ncclSuccess) return;
  std::fprintf(stderr, "paced_rank: NCCL returned %d\n", result);
  std::exit(1);
}

class PacedRank {
 public:
  void Run() {
    cudaSetDevice(std::stoi(Setting("PACED_DEVICE")));
    cudaMalloc(&buffer_, 64);
    cudaStreamCreate(&stream_);
    for (int i = 0; i < kept_; ++i) communicators_.push_back(NewCommunicator());
    while (made_ < kept_ + closed_) UseOnce();
    Post("ready-" + std::to_string(rank_), "");

    // All ranks keep to one schedule, as an NCCL that really communicates would make them.
    const Clock::time_point start(std::chrono::nanoseconds(std::stoll(Await("start"))));
    uint64_t calls = 0;
    uint64_t churned = 0;
    for (auto due = start; rate_ > 0; due += kShortestSleep) {
      const double seconds = std::chrono::duration<double>(due - start).count();
      const auto wanted = static_cast<uint64_t>(seconds * rate_);
      if (calls == wanted) continue;
      std::this_thread::sleep_until(due);
      while (calls < wanted) {
        ++calls;
        Reduce(communicators_[calls % used_], calls == wrong_call_ ? 9 : 8);
      }
      for (; static_cast<double>(churned) < seconds * churn_; ++churned) UseOnce();
      cudaStreamSynchronize(stream_);
    }
    for (;;) std::this_thread::sleep_for(1h);
  }

 private:
  void Post(const std::string& name, const std::string& content) const {
    std::ofstream(mailbox_ / (name + ".partial")) << content;
    std::filesystem::rename(mailbox_ / (name + ".partial"), mailbox_ / name);
  }

  std::string Await(const std::string& name) const {
    while (!exists(mailbox_ / name)) std::this_thread::sleep_for(1ms);
    std::ifstream file(mailbox_ / name);
    return {std::istreambuf_iterator<char>(file), {}};
  }

  void Reduce(ncclComm_t communicator, size_t count) const {
    Require(ncclAllReduce(buffer_, buffer_, count, ncclFloat, ncclSum, communicator, stream_));
  }

  ncclComm_t NewCommunicator() {
    const std::string name = "id-" + std::to_string(made_++);
    ncclUniqueId id{};
    if (rank_ == 0) {
      Require(ncclGetUniqueId(&id));
      Post(name, {id.internal, sizeof id.internal});
    }
    Await(name).copy(id.internal, sizeof id.internal);
    ncclComm_t communicator = nullptr;
    Require(ncclCommInitRank(&communicator, size_, id, rank_));
    Reduce(communicator, 8);
    cudaStreamSynchronize(stream_);
    return communicator;
  }

  void UseOnce() { Require(ncclCommDestroy(NewCommunicator())); }

  const std::filesystem::path mailbox_ = Setting("SCENARIO_MAILBOX");
  const int rank_ = std::stoi(Setting("RANK"));
  const int size_ = std::stoi(Setting("PACED_RANKS"));
  const double rate_ = std::stod(Setting("PACED_RATE"));
  const int kept_ = std::stoi(Setting("PACED_KEPT"));
  const int used_ = std::stoi(Setting("PACED_USED"));
  const int closed_ = std::stoi(Setting("PACED_CLOSED"));
  const double churn_ = std::stod(Setting("PACED_CHURN"));
  const uint64_t wrong_call_ = rank_ == 1 ? std::stoull(Setting("PACED_WRONG_CALL")) : 0;

  void* buffer_ = nullptr;
  cudaStream_t stream_ = nullptr;
  std::vector<ncclComm_t> communicators_;
  int made_ = 0;
};

}  // namespace

int main() {
  PacedRank().Run();
}
