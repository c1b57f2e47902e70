// CUDA and NCCL conveniences for the processes of a test.
#pragma once

#include <cuda_runtime_api.h>
#include <nccl.h>
#include <semaphore.h>

#include <vector>

#include "processes.h"

// Success is zero in the driver, the runtime and NCCL.
#define EXPECT_OK(call) EXPECT_EQ(static_cast<int>(call), 0)

namespace fakegpu::test {

using Floats = std::vector<float>;

// Device memory. Copies use a stream of their own, so they neither wait for other work nor hang.
void* Upload(const void* data, size_t size);
void Download(void* data, const void* device, size_t size);
float* OnDevice(const Floats& values);
Floats FromDevice(const float* device, size_t count);

cudaStream_t NewStream(unsigned flags = cudaStreamNonBlocking);

// Holds a stream up, like a long kernel.
class Gate {
 public:
  explicit Gate(cudaStream_t stream);
  void Open() { sem_post(opened_); }

 private:
  sem_t* opened_ = new sem_t;  // Never freed, because the stream may wait forever.
};

void ExpectHung(cudaStream_t stream);

// Makes the graph of whatever `work` puts in `stream`.
cudaGraphExec_t Capture(cudaStream_t stream, const std::function<void()>& work);

// Selects the rank's device, and gives all ranks an id that rank 0 made.
ncclUniqueId PrepareInit();
ncclResult_t AsyncError(ncclComm_t comm);
void Group(const std::function<void()>& calls);

// One rank of a communicator. Its calls go to its own stream.
struct Rank {
  explicit Rank(ncclComm_t comm);

  float* AllReduce(const Floats& values, ncclRedOp_t op = ncclSum) const;
  float* Broadcast(const Floats& values, int root) const;
  void Send(const Floats& values, int peer) const;
  float* Receive(size_t count, int peer) const;
  // Waits for the stream first.
  Floats Read(const float* device, size_t count) const;

  void ExpectWorks() const;
  // Makes the connections to all ranks, after which no operation blocks the host.
  void Connect() const;

  ncclComm_t comm;
  int index = -1;
  int size = 0;
  cudaStream_t stream = NewStream();
};

// Joins a new communicator of all processes.
Rank Join();

// Runs `body` on ranks that have joined one communicator and connected.
void RunRanks(int count, const Environment& environment, const std::function<void(Rank&)>& body);

}  // namespace fakegpu::test
