#include "watcher/meeting_point.h"

#include <utility>

#include "hangsight/listener.h"
#include "net/cipher.h"

namespace hangsight {
namespace {

using namespace std::chrono_literals;

// Debian resolves a host's own name to 127.0.1.1, where other nodes could not reach it.
Contact ListeningAddress(Contact contact, const std::string& host) {
  const bool loopback = contact.family == AF_INET && contact.ip[0] == 127;
  if (loopback && !host.starts_with("127.") && !LowerCase(host).starts_with("localhost")) {
    contact.ip = {};
  }
  return contact;
}

}  // namespace

MeetingPoint::MeetingPoint(Loop& loop, Mesh& mesh, HostPort address, const std::string& token,
                           std::function<void(const std::string&)> warn)
    : loop_(loop),
      mesh_(mesh),
      address_(std::move(address)),
      secret_(SecretFromToken(token)),
      warn_(std::move(warn)) {
  Resolve();
}

void MeetingPoint::Resolve() {
  loop_.Resolve(address_, [this](std::vector<Contact> contacts) {
    contacts_ = std::move(contacts);
    for (Contact& contact : contacts_) contact.secret = secret_;
    if (!contacts_.empty()) return Claim();
    if (!std::exchange(warned_, true)) {
      warn_("cannot resolve " + Printable(address_.host) +
            " in HANGSIGHT_ADDR; this node is watched alone until that works");
    }
    // A pod's name appears only once the pod is up.
    retry_ = loop_.After(2s, [this] { Resolve(); });
  });
}

// Tried again and again, to take over from a watcher that leaves.
void MeetingPoint::Claim() {
  for (const Contact& contact : contacts_) {
    if (mesh_.listens_at(contact)) continue;
    Contact local = ListeningAddress(contact, address_.host);
    if (const int socket = OpenListener(local, {contact.port, contact.port}); socket >= 0) {
      mesh_.Listen(contact, socket);
    }
    mesh_.Learn(contact, /*lasting=*/true);
  }
  retry_ = loop_.After(1s, [this] { Claim(); });
}

}  // namespace hangsight
