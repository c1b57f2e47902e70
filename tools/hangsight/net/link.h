#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>

#include "hangsight/contact.h"
#include "net/loop.h"

namespace hangsight {

// An authenticated, encrypted stream of messages. Dropping it closes it, after what was sent has
// gone out, and no handler is called from then on. Handlers are only ever called from the loop.
class Link {
 public:
  static constexpr size_t kMaxMessageBytes = 64 << 20;
  static constexpr Duration kHandshakeTime = std::chrono::seconds(3);

  struct Handlers {
    // At a server, the greeting may have been a replay. Only a message proves the secret.
    std::function<void()> on_open = [] {};
    std::function<void(std::string_view)> on_message = [](std::string_view) {};
    // Also when it never opened. A peer that lacks or rejects the secret is permission_denied.
    std::function<void(std::error_code)> on_close = [](std::error_code) {};
  };

  static std::unique_ptr<Link> Dial(Loop& loop, const Contact& contact, Handlers handlers);

  // To an abstract Unix socket of the same user, which takes the place of a secret.
  static std::unique_ptr<Link> DialLocal(Loop& loop, std::string_view name, Handlers handlers);

  // Takes over a connection that a listener accepted.
  static std::unique_ptr<Link> Serve(Loop& loop, int fd, const Secret& secret, Handlers handlers);

  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  ~Link();

  // Never waits. Messages sent before it opens are kept until then.
  void Send(std::string message);

  // Whether everything that was sent has reached the kernel.
  bool flushed() const;

  // The address of our end. Not valid() for a Unix socket.
  Contact local_interface() const;

 private:
  class Connection;
  explicit Link(std::shared_ptr<Connection> connection) : connection_(std::move(connection)) {}

  std::shared_ptr<Connection> connection_;
};

}  // namespace hangsight
