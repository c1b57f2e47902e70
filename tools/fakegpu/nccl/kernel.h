// What runs in the stream in place of NCCL's kernels.
#pragma once

#include "nccl/communicator.h"

namespace fakegpu::nccl {

// How many eager messages a rank may be ahead of a peer.
constexpr int kEagerSlots = 8;

// Returns when the work is done or the communicator is aborted.
void RunKernel(Communicator& comm, const Work& work);

// The parts of a kernel.
void RunCollective(Communicator& comm, const Collective& collective);
void RunTransfers(Communicator& comm, const std::vector<Transfer>& transfers);

// Rules that both parts follow.
bool IsEager(uint64_t bytes);
void AwaitLink(Communicator& comm);

}  // namespace fakegpu::nccl
