// Eight threads, each with a GPU, take the same steps twice under cost_counter.cpp, which counts
// the second time. `cold` counts the first time instead, and `one-stream` has them share a stream.

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <nccl.h>

#include <barrier>
#include <string_view>
#include <thread>
#include <vector>

#include "deep_calls.h"

namespace {

constexpr int kThreads = 8;

struct Gpu {
  int rank;
  ncclComm_t comm;
  cudaStream_t stream, side_stream;
  cudaEvent_t event;
  cudaGraphExec_t graph;
};

void AllReduce(const Gpu& gpu) {
  ncclAllReduce(nullptr, nullptr, 1024, ncclFloat, ncclSum, gpu.comm, gpu.stream);
}

void Capture(Gpu& gpu) {
  cudaGraph_t graph = nullptr;
  cudaStreamBeginCapture(gpu.side_stream, cudaStreamCaptureModeThreadLocal);
  ncclAllGather(nullptr, nullptr, 8, ncclFloat, gpu.comm, gpu.side_stream);
  cudaStreamEndCapture(gpu.side_stream, &graph);
  cudaGraphInstantiate(&gpu.graph, graph, 0);
}

void Step(const Gpu& gpu) {
  void* memory = nullptr;
  cudaMalloc(&memory, 4096);
  AllReduce(gpu);
  ncclGroupStart();
  ncclSend(memory, 8, ncclFloat, gpu.rank ^ 1, gpu.comm, gpu.stream);
  ncclRecv(memory, 8, ncclFloat, gpu.rank ^ 1, gpu.comm, gpu.stream);
  ncclGroupEnd();
  cudaEventRecord(gpu.event, gpu.stream);
  cudaStreamWaitEvent(gpu.side_stream, gpu.event, 0);
  cudaEventDestroy(gpu.event);
  cudaGraphLaunch(gpu.graph, gpu.side_stream);
  ncclResult_t status = ncclSuccess;
  ncclCommGetAsyncError(gpu.comm, &status);
  cudaStreamSynchronize(gpu.side_stream);
}

}  // namespace

int main(int count, char** arguments) {
  const std::string_view variant = count > 1 ? arguments[1] : "";
  const auto begin = reinterpret_cast<void (*)()>(dlsym(RTLD_DEFAULT, "counting_begin"));
  const auto end = reinterpret_cast<void (*)()>(dlsym(RTLD_DEFAULT, "counting_end"));
  std::array<ncclComm_t, kThreads> comms{};
  ncclCommInitAll(comms.data(), kThreads, nullptr);

  std::barrier together(kThreads);
  const auto train = [&](int rank) {
    // No library follows a handle. These fall in different lists of the shim's table.
    const auto handle = [rank]<typename Handle>(Handle& to, uintptr_t kind, bool own = true) {
      to = reinterpret_cast<Handle>((kind * kThreads + (own ? rank : 0)) << 8);
    };
    Gpu gpu{rank, comms[rank]};
    handle(gpu.stream, 1, variant != "one-stream");
    handle(gpu.side_stream, 2);
    handle(gpu.event, 3);
    Capture(gpu);
    auto step = [&gpu] { Step(gpu); };
    for (volatile int time = 0; time < 2;) {
      together.arrive_and_wait();
      const bool counted = time == (variant == "cold" ? 0 : 1);
      time = time + 1;
      if (counted) begin();
      for (size_t site = 0; site < 2 * deep_calls::kSites; ++site) deep_calls::CallFrom(site, step);
      if (counted) end();
    }
  };
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (int rank = 0; rank < kThreads; ++rank) threads.emplace_back(train, rank);
}
