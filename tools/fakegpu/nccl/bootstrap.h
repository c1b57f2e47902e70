// How ranks find each other: unique ids, the root that collects them, and the connections.
#pragma once

#include <vector>

#include "nccl/socket.h"

namespace fakegpu::nccl {

// What a rank tells the other ranks of a new communicator.
struct Member {
  Address address;
  uint64_t host;
  uint64_t process;
  uint64_t nonce;  // Rank 0's identifies the communicator.
  int gpu;
  int version;
};

Member DescribeSelf(const Listener& listener, CUdevice device);

void MakeId(ncclUniqueId& id);

// Only the bytes that NCCL itself wrote.
ncclUniqueId WithoutTail(const ncclUniqueId& id);

// Under NCCL_COMM_ID it is rank 0 that starts the root, during init.
void StartFixedRoot(const ncclUniqueId& id);

// Blocks until all ranks have checked in with the root that `id` names.
std::vector<Member> Rendezvous(const ncclUniqueId& id, int rank, int size, const Member& self,
                               Monitor& monitor);

// Returns one socket per rank, empty for this one.
std::vector<Descriptor> ConnectMembers(const std::vector<Member>& members, int rank,
                                       const Listener& listener, Monitor& monitor);

}  // namespace fakegpu::nccl
