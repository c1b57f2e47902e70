// Turns a group's calls on one communicator into a kernel in the caller's streams.
#pragma once

#include "nccl/communicator.h"

namespace fakegpu::nccl {

struct Plan {
  CommunicatorPtr comm;
  Work work;
  std::vector<CUstream> streams;

  // Fails unless all of the plan's streams are in the same capture, or in none.
  void AddStream(CUstream stream);
};

// The first collective, and the first transfer in each direction with a peer, block the host until
// the other side makes such a call too. There are two steps so that one thread can connect several
// ranks.
void OfferConnections(const Plan& plan);
void AwaitConnections(const Plan& plan);

void Launch(Plan plan);

}  // namespace fakegpu::nccl
