// Socket addresses, and the choice of network interface.
#pragma once

#include <netinet/in.h>

#include <optional>
#include <string>

namespace fakegpu::nccl {

union Address {
  sockaddr_in6 v6;  // The largest comes first, so that {} clears everything.
  sockaddr_in v4;
  sockaddr any;

  socklen_t size() const { return any.sa_family == AF_INET ? sizeof v4 : sizeof v6; }
  std::string ToString() const;
};

// The address in NCCL_COMM_ID, if that is set.
std::optional<Address> FixedRootAddress();

// This host's address, with port 0, on the interface that NCCL_SOCKET_IFNAME selects.
Address LocalAddress();

}  // namespace fakegpu::nccl
