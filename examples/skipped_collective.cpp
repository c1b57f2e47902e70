// A four-rank training loop with a common bug: a rank whose batch is empty does not join the
// all_reduce of the loss. It goes on to the next call, and the job hangs.

#include <cuda_runtime_api.h>
#include <nccl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>

namespace {

constexpr int kRanks = 4;
constexpr int kSteps = 10;
constexpr size_t kWeights = 4096;

void Check(bool ok, const char* what) {
  if (ok) return;
  std::fprintf(stderr, "%s failed\n", what);
  std::exit(1);
}

// Rank 0 makes the id, and writes a copy for each of the others.
ncclUniqueId ShareId(int rank, const std::array<int, 2>& pipe) {
  ncclUniqueId id;
  if (rank != 0) {
    Check(read(pipe[0], &id, sizeof id) == sizeof id, "read");
    return id;
  }
  Check(ncclGetUniqueId(&id) == ncclSuccess, "ncclGetUniqueId");
  for (int other = 1; other < kRanks; ++other) {
    Check(write(pipe[1], &id, sizeof id) == sizeof id, "write");
  }
  return id;
}

void* Allocate(size_t floats) {
  void* memory = nullptr;
  Check(cudaMalloc(&memory, floats * sizeof(float)) == cudaSuccess, "cudaMalloc");
  return memory;
}

void Train(int rank, const ncclUniqueId& id) {
  Check(cudaSetDevice(rank) == cudaSuccess, "cudaSetDevice");
  ncclComm_t comm = nullptr;
  Check(ncclCommInitRank(&comm, kRanks, id, rank) == ncclSuccess, "ncclCommInitRank");
  void* loss = Allocate(1);
  void* weights = Allocate(kWeights);

  for (int step = 1; step <= kSteps; ++step) {
    const bool batch_is_empty = rank == 2 && step == 4;
    if (!batch_is_empty) ncclAllReduce(loss, loss, 1, ncclFloat, ncclSum, comm, nullptr);
    ncclBroadcast(weights, weights, kWeights, ncclFloat, 0, comm, nullptr);
    Check(cudaStreamSynchronize(nullptr) == cudaSuccess, "cudaStreamSynchronize");
    if (rank == 0) std::fprintf(stderr, "step %d of %d\n", step, kSteps);
  }
  ncclCommDestroy(comm);
}

}  // namespace

int main() {
  std::array<int, 2> id_pipe{};
  Check(pipe(id_pipe.data()) == 0, "pipe");
  for (int rank = 0; rank < kRanks; ++rank) {
    if (fork() != 0) continue;
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    Train(rank, ShareId(rank, id_pipe));
    return 0;
  }
  int failures = 0;
  for (int status = 0; wait(&status) > 0;) failures += status != 0 ? 1 : 0;
  return failures == 0 ? 0 : 1;
}
