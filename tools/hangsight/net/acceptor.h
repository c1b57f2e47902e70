#pragma once

#include <functional>
#include <string_view>

#include "net/loop.h"

namespace hangsight {

// Hands each connection on a listening socket to a callback, which takes its descriptor over.
class Acceptor {
 public:
  // Takes `listener` over. It accepts `batch` in each turn of the loop, so that a flood starves
  // neither the loop nor the connections that came before it.
  Acceptor(Loop& loop, int listener, std::function<void(int)> on_connection, size_t batch = 16);
  Acceptor(const Acceptor&) = delete;
  Acceptor& operator=(const Acceptor&) = delete;
  ~Acceptor();

  // Takes the connections that are waiting now.
  void Drain();

 private:
  // Returns false if accepting fails, as it does when descriptors have run out.
  bool TakeBatch();
  void Await();

  Loop& loop_;
  const int listener_;
  const std::function<void(int)> on_connection_;
  const size_t batch_;
  Subscription next_;
};

// A listening abstract Unix stream socket, or -1 with errno set.
int OpenLocalListener(std::string_view name);

}  // namespace hangsight
