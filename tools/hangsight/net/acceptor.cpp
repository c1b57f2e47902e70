#include "net/acceptor.h"

#include "hangsight/control.h"

namespace hangsight {

Acceptor::Acceptor(Loop& loop, int listener, std::function<void(int)> on_connection)
    : loop_(loop),
      listener_(listener),
      on_connection_(std::move(on_connection)),
      readable_(loop.OnReadable(listener, [this] { Drain(); })) {}

void Acceptor::Drain() {
  // A flood of connections must not starve the loop.
  constexpr int kBatch = 64;
  for (int i = 0; i < kBatch; ++i) {
    const int fd = accept4(listener_, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0) {
      on_connection_(fd);
    } else if (errno == EAGAIN) {
      return;
    }
  }
  retry_ = loop_.After(std::chrono::milliseconds(10), [this] { Drain(); });
}

int OpenLocalListener(std::string_view name) {
  const control::AbstractAddress address(name);
  const int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (fd < 0 || (bind(fd, address.get(), address.size) == 0 && listen(fd, SOMAXCONN) == 0)) {
    return fd;
  }
  const int error = errno;
  close(fd);
  errno = error;
  return -1;
}

}  // namespace hangsight
