#include "watcher/membership.h"

#include <algorithm>
#include <utility>

namespace hangsight {
namespace {

using namespace std::chrono_literals;

constexpr Duration kBeaconInterval = 1s;
constexpr Duration kMeetingTime = 500ms;
constexpr Duration kFirstRetry = 50ms;
constexpr Duration kLongestRetry = 1s;
constexpr int kMaxRefusals = 3;
constexpr size_t kSuccessors = 3;
constexpr size_t kStraysTold = 8;
constexpr size_t kMaxTargets = 4096;

pb::Address ToWire(const Contact& contact) {
  pb::Address address;
  if (!contact.valid()) return address;
  address.set_ip(contact.ip.data(), contact.family == AF_INET ? sizeof(in_addr) : sizeof(in6_addr));
  address.set_port(contact.port);
  address.set_scope(contact.scope);
  address.set_secret(contact.secret.data(), contact.secret.size());
  return address;
}

Contact FromWire(const pb::Address& address) {
  Contact contact{.port = static_cast<uint16_t>(address.port()), .scope = address.scope()};
  const size_t ip_bytes = address.ip().size();
  if (ip_bytes != sizeof(in_addr) && ip_bytes != sizeof(in6_addr)) return {};
  if (address.secret().size() != contact.secret.size()) return {};
  contact.family = ip_bytes == sizeof(in_addr) ? AF_INET : AF_INET6;
  std::copy(address.ip().begin(), address.ip().end(), contact.ip.begin());
  std::copy(address.secret().begin(), address.secret().end(), contact.secret.begin());
  return contact;
}

}  // namespace

void Membership::Learn(const Contact& contact, Instant now, bool lasting) {
  if (!contact.valid() || targets_.size() >= kMaxTargets) return;
  targets_.try_emplace(contact, Target{.lasting = lasting, .dial_at = now});
}

void Membership::Rediscover(const Contact& contact, Instant now) {
  Learn(contact, now);
  const auto target = targets_.find(contact);
  if (target != targets_.end() && std::exchange(target->second.met, false)) {
    target->second.dial_at = now;
  }
}

void Membership::OnOpen(LinkId link, const Contact& own, Instant now) {
  peers_[link] = {.own = own, .heard_at = now};
  SendBeacons(now);
}

void Membership::OnMessage(LinkId link, const pb::Message& message, Instant now) {
  const auto peer = peers_.find(link);
  if (peer == peers_.end()) return;
  peer->second.heard_at = now;
  if (!message.has_beacon()) return;
  const pb::Beacon& beacon = peer->second.beacon = message.beacon();
  const Contact listens_at = FromWire(beacon.own());
  for (auto& [contact, target] : targets_) {
    if (target.link != link && (target.link || contact != listens_at)) continue;
    target = {.lasting = target.lasting, .met = true, .link = link};
  }
  Elect();
  if (beacon.leader() < leader_) Rediscover(FromWire(beacon.leader_address()), now);
  if (link == leader_link_) {
    heirs_ = {listens_at};
    for (const pb::Address& successor : beacon.successors()) heirs_.push_back(FromWire(successor));
  }
  SendBeacons(now);
}

void Membership::OnClosed(LinkId link, bool refused, Instant now) {
  Drop(link, refused, now);
  SendBeacons(now);
}

void Membership::Drop(LinkId link, bool refused, Instant now) {
  const auto peer = peers_.extract(link);
  const bool together = peer && peer.mapped().beacon.leader() == leader_;
  const bool itself = peer && peer.mapped().beacon.id() == id_;
  for (auto& [contact, target] : targets_) {
    if (target.link != link) continue;
    target.link.reset();
    // A lasting contact is where newcomers arrive, so somebody must keep it in the group.
    target.met = itself || (together && (leader_ != id_ || !target.lasting));
    target.refusals = refused ? target.refusals + 1 : 0;
    target.dial_at =
        now + std::min(kLongestRetry, kFirstRetry * (1 << std::min(target.failures++, 8)));
  }
  std::erase_if(targets_, [](const auto& entry) {
    return entry.second.refusals >= kMaxRefusals && !entry.second.lasting;
  });
  // A leader answers for its followers. Nobody answers for a watcher that has another leader.
  if (peer && !itself && (leader_ == id_ || !together)) Seek(peer.mapped().beacon, now);
  const bool orphaned = link == leader_link_;
  Elect();
  if (!orphaned) return;
  for (const Contact& heir : heirs_) Rediscover(heir, now);
  for (auto& [contact, target] : targets_) {
    if (!target.link) Rediscover(contact, now);
  }
}

// It usually dials first, but it may have gone over to another leader, or forgotten us in a
// restart.
void Membership::Seek(const pb::Beacon& lost, Instant now) {
  const auto same = [&](const auto& entry) { return entry.second.beacon.id() == lost.id(); };
  if (std::any_of(peers_.begin(), peers_.end(), same)) return;
  const Contact contact = FromWire(lost.own());
  Rediscover(contact, now + kLongestRetry);
  // This is no first meeting, which diagnosis would wait for.
  const auto target = targets_.find(contact);
  if (target != targets_.end()) target->second.failures = std::max(target->second.failures, 1);
}

void Membership::Elect() {
  leader_ = id_;
  const LinkId before = std::exchange(leader_link_, kSelf);
  for (const auto& [link, peer] : peers_) {
    const uint64_t id = peer.beacon.id();
    if (id == 0 || id != peer.beacon.leader()) continue;
    if (id < leader_ || (id == leader_ && link == before)) {
      leader_ = id;
      leader_link_ = link;
    }
  }
}

bool Membership::follows_us(LinkId link) const {
  const auto peer = peers_.find(link);
  return peer != peers_.end() && peer->second.beacon.leader() == id_ &&
         peer->second.beacon.id() != id_;
}

bool Membership::meeting(Instant now) const {
  return std::any_of(targets_.begin(), targets_.end(), [now](const auto& entry) {
    const Target& target = entry.second;
    return !target.met && target.failures == 0 && now - target.dial_at < kMeetingTime;
  });
}

std::vector<LinkId> Membership::Successors() const {
  std::map<uint64_t, LinkId> lowest;
  for (const auto& [link, peer] : peers_) {
    if (!follows_us(link)) continue;
    lowest.emplace(peer.beacon.id(), link);
    if (lowest.size() > kSuccessors) lowest.erase(std::prev(lowest.end()));
  }
  std::vector<LinkId> links;
  links.reserve(lowest.size());
  for (const auto& [id, link] : lowest) links.push_back(link);
  return links;
}

// Some of the watchers that we know of and that are not in our group.
std::vector<Contact> Membership::Strays() const {
  std::vector<Contact> strays;
  for (const auto& [contact, target] : targets_) {
    const auto peer = target.link ? peers_.find(*target.link) : peers_.end();
    const bool with_us =
        peer != peers_.end() ? peer->second.beacon.leader() == leader_ : target.met;
    // A lasting contact's secret is the user's, and everybody has it already.
    if (!with_us && !target.lasting) strays.push_back(contact);
    if (strays.size() == kStraysTold) break;
  }
  return strays;
}

std::vector<Contact> Membership::Acquaintances() const {
  std::vector<Contact> contacts = leader_ != id_ ? heirs_ : std::vector<Contact>();
  for (const LinkId link : Successors()) contacts.push_back(FromWire(peers_.at(link).beacon.own()));
  for (const Contact& stray : Strays()) contacts.push_back(stray);
  return contacts;
}

void Membership::SendBeacons(Instant now) {
  pb::Message message;
  pb::Beacon& beacon = *message.mutable_beacon();
  beacon.set_id(id_);
  beacon.set_leader(leader_);
  if (leader_ != id_) {
    *beacon.mutable_leader_address() = peers_.at(leader_link_).beacon.own();
  } else {
    for (const Contact& contact : Acquaintances()) *beacon.add_successors() = ToWire(contact);
  }
  for (auto& [link, peer] : peers_) {
    *beacon.mutable_own() = ToWire(peer.own);
    std::string content = beacon.SerializeAsString();
    if (content == peer.beacon_sent && now - peer.told_at < kBeaconInterval) continue;
    peer.beacon_sent = std::move(content);
    peer.told_at = now;
    network_.Send(link, message);
  }
}

void Membership::CloseSpareLinks(Instant now) {
  std::vector<LinkId> spare;
  for (const auto& [link, peer] : peers_) {
    const bool silent = now - peer.heard_at > kSilenceLimit;
    // Followers close what they do not need, so that both ends never pick different links.
    const bool unneeded = leader_ != id_ && link != leader_link_ && peer.beacon.leader() == leader_;
    if (silent || unneeded || peer.beacon.id() == id_) spare.push_back(link);
  }
  for (const LinkId link : spare) {
    network_.Close(link);
    Drop(link, /*refused=*/false, now);
  }
}

void Membership::Tick(Instant now) {
  CloseSpareLinks(now);
  for (auto& [contact, target] : targets_) {
    if (!target.met && !target.link && now >= target.dial_at) target.link = network_.Dial(contact);
  }
  SendBeacons(now);
}

}  // namespace hangsight
