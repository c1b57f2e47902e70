#include "net/acceptor.h"

#include "hangsight/control.h"
#include "hangsight/system_calls.h"

namespace hangsight {

Acceptor::Acceptor(Loop& loop, int listener, std::function<void(int)> on_connection, size_t batch)
    : loop_(loop), listener_(listener), on_connection_(std::move(on_connection)), batch_(batch) {
  Await();
}

Acceptor::~Acceptor() {
  next_ = nullptr;
  close(listener_);
}

void Acceptor::Await() {
  next_ = nullptr;  // A descriptor can be registered only once.
  next_ = loop_.OnceReadable(listener_, [this] {
    if (TakeBatch()) return Await();
    // The listener stays readable, so waiting for that would spin.
    next_ = loop_.After(std::chrono::milliseconds(50), [this] { Await(); });
  });
}

void Acceptor::Drain() {
  TakeBatch();
}

bool Acceptor::TakeBatch() {
  for (size_t i = 0; i < batch_; ++i) {
    const int fd = accept4(listener_, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0) {
      on_connection_(fd);
    } else if (errno != ECONNABORTED) {
      return errno == EAGAIN;
    }
  }
  return true;
}

int OpenLocalListener(std::string_view name) {
  const control::AbstractAddress address(name);
  const int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (fd < 0 || (bind(fd, address.get(), address.size) == 0 && listen(fd, kLongestBacklog) == 0)) {
    return fd;
  }
  const int error = errno;
  close(fd);
  errno = error;
  return -1;
}

}  // namespace hangsight
