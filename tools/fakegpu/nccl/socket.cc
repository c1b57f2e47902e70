#include "nccl/socket.h"

#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

namespace fakegpu::nccl {
namespace {

constexpr int kAbortCheckMs = 100;

void CheckSystem(bool succeeded, const std::string& action) {
  if (!succeeded) throw Failure{ncclSystemError, "cannot " + action + ": " + std::strerror(errno)};
}

void Enable(const Descriptor& socket, int level, int option) {
  const int on = 1;
  setsockopt(socket.get(), level, option, &on, sizeof on);
}

// Accepted sockets inherit both options.
Descriptor NewSocket(const Address& address) {
  Descriptor created(socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  Enable(created, IPPROTO_TCP, TCP_NODELAY);
  Enable(created, SOL_SOCKET, SO_REUSEADDR);
  return created;
}

void Await(const Descriptor& socket, short events, Monitor& monitor) {
  pollfd request = {socket.get(), events, 0};
  do {
    monitor.ThrowIfAborted();
  } while (poll(&request, 1, kAbortCheckMs) <= 0);
}

Address BoundAddress(const Descriptor& socket) {
  Address address{};
  socklen_t size = sizeof address;
  CheckSystem(getsockname(socket.get(), &address.any, &size) == 0, "read a socket's address");
  return address;
}

// Returns an errno value.
int TryConnect(const Descriptor& socket, const Address& address, Monitor& monitor) {
  if (connect(socket.get(), &address.any, address.size()) != 0 && errno != EINPROGRESS)
    return errno;
  Await(socket, POLLOUT, monitor);
  int error = 0;
  socklen_t size = sizeof error;
  getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &size);
  // TCP connects a socket to itself if it happens to be given the port that it is calling.
  if (error == 0 && BoundAddress(socket).ToString() == address.ToString()) return ECONNREFUSED;
  return error;
}

template <typename Step>
bool TransferAll(const Descriptor& socket, size_t size, short events, Monitor& monitor, Step step) {
  for (size_t done = 0; done < size;) {
    Await(socket, events, monitor);
    const ssize_t moved = step(done);
    if (moved == 0 || (moved < 0 && !WouldBlock())) return false;
    if (moved > 0) done += moved;
  }
  return true;
}

}  // namespace

Descriptor::Descriptor(int fd) : fd_(fd) {
  CheckSystem(fd >= 0, "open a descriptor");
}

Descriptor::~Descriptor() {
  if (fd_ >= 0) close(fd_);
}

Listener::Listener(const Address& where) : socket(NewSocket(where)) {
  const std::string action = "listen on " + where.ToString();
  CheckSystem(bind(socket.get(), &where.any, where.size()) == 0, action);
  CheckSystem(listen(socket.get(), SOMAXCONN) == 0, action);
  address = BoundAddress(socket);
}

Descriptor Listener::Accept(Monitor& monitor) const {
  while (true) {
    Await(socket, POLLIN, monitor);
    const int fd = accept4(socket.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0 || (!WouldBlock() && errno != ECONNABORTED)) return Descriptor(fd);
  }
}

Descriptor Connect(const Address& address, Monitor& monitor) {
  for (int attempt = 1;; ++attempt) {
    Descriptor socket = NewSocket(address);
    const int error = TryConnect(socket, address, monitor);
    if (error == 0) return socket;
    if (attempt > GetSettings().connect_retries) {
      throw Failure{ncclRemoteError,
                    "cannot connect to " + address.ToString() + ": " + std::strerror(error)};
    }
    monitor.Sleep(std::chrono::milliseconds(attempt * GetSettings().connect_retry_ms));
  }
}

bool WriteAll(const Descriptor& socket, const void* data, size_t size, Monitor& monitor) {
  return TransferAll(socket, size, POLLOUT, monitor, [&](size_t done) {
    return send(socket.get(), static_cast<const char*>(data) + done, size - done, MSG_NOSIGNAL);
  });
}

bool ReadAll(const Descriptor& socket, void* data, size_t size, Monitor& monitor) {
  return TransferAll(socket, size, POLLIN, monitor, [&](size_t done) {
    return recv(socket.get(), static_cast<char*>(data) + done, size - done, 0);
  });
}

bool WouldBlock() {
  return errno == EAGAIN || errno == EINTR;
}

}  // namespace fakegpu::nccl
