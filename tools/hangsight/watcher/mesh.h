#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>

#include "hangsight/control.h"
#include "hangsight/settings.h"
#include "net/acceptor.h"
#include "net/link.h"
#include "watcher/membership.h"

namespace hangsight {

// A watcher's sockets towards other watchers and towards `hangsight dump`.
class Mesh : private Membership::Network {
 public:
  struct Handlers {
    std::function<void(LinkId, const pb::Message&)> on_message;
    std::function<void(LinkId)> on_closed;
  };

  Mesh(Loop& loop, uint64_t id, PortRange ports, Handlers handlers);

  // These take a listening socket over. The contact of a Unix socket is not valid().
  void Listen(const Contact& contact, int socket);
  // The same for a contact that may be handed to others, which one made from a token may not.
  void ListenAndShare(const Contact& contact, int socket);
  bool listens_at(const Contact& contact) const { return listeners_.contains(contact); }

  // Ignores our own.
  void Learn(const Contact& contact, bool lasting = false);

  void Send(LinkId link, const pb::Message& message) override;
  void Tick(Instant now);

  const Membership& membership() const { return membership_; }
  control::Contacts ContactsForShims() const;
  bool flushed() const;

 private:
  LinkId Dial(const Contact& contact) override;
  void Close(LinkId link) override;

  void Serve(int fd, const Secret& secret);
  Link::Handlers HandlersFor(LinkId link);
  void OnOpen(LinkId link);
  Contact OwnContactOn(const Contact& interface);

  Loop& loop_;
  const PortRange ports_;
  const Handlers handlers_;
  Membership membership_;
  std::map<Contact, Acceptor> listeners_;
  std::vector<Contact> shareable_;  // Those whose secret is random, oldest first.
  std::map<LinkId, std::unique_ptr<Link>> links_;
  std::set<LinkId> strangers_;  // Accepted, and yet to prove the secret.
  LinkId last_link_ = kSelf;
};

}  // namespace hangsight
