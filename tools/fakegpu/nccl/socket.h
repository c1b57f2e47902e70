// Non-blocking TCP sockets. The calls that wait give up when their monitor is aborted.
#pragma once

#include <utility>

#include "nccl/address.h"
#include "nccl/monitor.h"

namespace fakegpu::nccl {

class Descriptor {
 public:
  Descriptor() = default;
  // Takes the result of a system call, and fails if that did.
  explicit Descriptor(int fd);
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor();

  int get() const { return fd_; }

 private:
  int fd_ = -1;
};

struct Listener {
  explicit Listener(const Address& where);
  Descriptor Accept(Monitor& monitor) const;

  Descriptor socket;
  Address address;  // With the port that was assigned.
};

// Retries a refused connection on NCCL's schedule, then fails.
Descriptor Connect(const Address& address, Monitor& monitor);

// Both return false if the peer has gone.
bool WriteAll(const Descriptor& socket, const void* data, size_t size, Monitor& monitor);
bool ReadAll(const Descriptor& socket, void* data, size_t size, Monitor& monitor);

// Whether the call that just failed should be tried again later.
bool WouldBlock();

}  // namespace fakegpu::nccl
