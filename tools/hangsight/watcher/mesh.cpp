#include "watcher/mesh.h"

#include "hangsight/listener.h"

namespace hangsight {
namespace {

constexpr size_t kMaxStrangers = 256;

}  // namespace

Mesh::Mesh(Loop& loop, uint64_t id, PortRange ports, Handlers handlers)
    : loop_(loop), ports_(ports), handlers_(std::move(handlers)), membership_(id, *this) {}

void Mesh::Listen(const Contact& contact, int socket) {
  const auto serve = [this, secret = contact.secret](int fd) { Serve(fd, secret); };
  if (!listeners_.try_emplace(contact, loop_, socket, serve).second) close(socket);
}

void Mesh::ListenAndShare(const Contact& contact, int socket) {
  if (!listens_at(contact)) shareable_.push_back(contact);
  Listen(contact, socket);
}

void Mesh::Learn(const Contact& contact, bool lasting) {
  if (!listens_at(contact)) membership_.Learn(contact, Now(), lasting);
}

void Mesh::Serve(int fd, const Secret& secret) {
  // The oldest goes, so that idle connections cannot keep a real peer out.
  if (strangers_.size() >= kMaxStrangers) Close(*strangers_.begin());
  const LinkId link = ++last_link_;
  strangers_.insert(link);
  links_[link] = Link::Serve(loop_, fd, secret, HandlersFor(link));
}

LinkId Mesh::Dial(const Contact& contact) {
  const LinkId link = ++last_link_;
  links_[link] = Link::Dial(loop_, contact, HandlersFor(link));
  return link;
}

Link::Handlers Mesh::HandlersFor(LinkId link) {
  const auto on_message = [this, link](std::string_view bytes) {
    pb::Message message;
    if (!message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) return;
    membership_.OnMessage(link, message, Now());
    handlers_.on_message(link, message);
  };
  const auto on_close = [this, link](std::error_code reason) {
    Close(link);
    const bool refused =
        reason == std::errc::connection_refused || reason == std::errc::permission_denied;
    membership_.OnClosed(link, refused, Now());
  };
  return {[this, link] { OnOpen(link); }, on_message, on_close};
}

void Mesh::OnOpen(LinkId link) {
  strangers_.erase(link);
  const Contact interface = links_.at(link)->local_interface();
  if (interface.valid()) membership_.OnOpen(link, OwnContactOn(interface), Now());
}

Contact Mesh::OwnContactOn(const Contact& interface) {
  for (const Contact& contact : shareable_) {
    if (contact.SameInterface(interface)) return contact;
  }
  Contact contact = interface;
  const int socket = OpenSecretListener(contact, ports_);
  if (socket < 0) return {};
  ListenAndShare(contact, socket);
  return contact;
}

void Mesh::Send(LinkId link, const pb::Message& message) {
  const auto found = links_.find(link);
  if (found != links_.end()) found->second->Send(message.SerializeAsString());
}

void Mesh::Close(LinkId link) {
  links_.erase(link);
  strangers_.erase(link);
  loop_.Post([this, link] { handlers_.on_closed(link); });
}

void Mesh::Tick(Instant now) {
  membership_.Tick(now);
}

control::Contacts Mesh::ContactsForShims() const {
  control::Contacts contacts;
  if (!shareable_.empty()) contacts.own = shareable_.front();
  const std::vector<Contact> peers = membership_.Acquaintances();
  std::copy_n(peers.begin(), std::min(peers.size(), contacts.peers.size()), contacts.peers.begin());
  return contacts;
}

bool Mesh::flushed() const {
  return std::all_of(links_.begin(), links_.end(),
                     [](const auto& entry) { return entry.second->flushed(); });
}

}  // namespace hangsight
