// Prints the milliseconds that a process's first ncclGetUniqueId and ncclCommInitRank take.

#include <cuda_runtime_api.h>
#include <nccl.h>

#include <chrono>
#include <cstdio>

int main() {
  using Clock = std::chrono::steady_clock;
  using Milliseconds = std::chrono::duration<double, std::milli>;
  ncclUniqueId id{};
  ncclComm_t communicator = nullptr;
  if (cudaSetDevice(0) != cudaSuccess) return 1;
  const auto start = Clock::now();
  if (ncclGetUniqueId(&id) != ncclSuccess) return 1;
  const auto has_id = Clock::now();
  if (ncclCommInitRank(&communicator, 1, id, 0) != ncclSuccess) return 1;
  const auto end = Clock::now();
  std::printf("%f %f\n", Milliseconds(has_id - start).count(), Milliseconds(end - has_id).count());
}
