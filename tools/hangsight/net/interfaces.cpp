#include "net/interfaces.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <memory>
#include <tuple>

namespace hangsight {
namespace {

bool Skip(std::string_view& text, char prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(1);
  return true;
}

Contact ContactOf(const sockaddr* generic) {
  if (generic == nullptr || (generic->sa_family != AF_INET && generic->sa_family != AF_INET6)) {
    return {};
  }
  SocketAddress address{.v6 = {}};
  address.generic.sa_family = generic->sa_family;
  std::memcpy(&address, generic, address.size());
  return ContactAt(address);
}

}  // namespace

Interfaces Interfaces::OfTheJob() {
  const char* filter = std::getenv("NCCL_SOCKET_IFNAME");
  return Interfaces(filter != nullptr ? filter : "");
}

bool Interfaces::AllowsName(std::string_view name) const {
  std::string_view list = filter_;
  const bool inverted = Skip(list, '^');
  const bool whole = Skip(list, '=');
  bool any = false;
  while (!list.empty()) {
    const std::string_view entry = list.substr(0, list.find(','));
    list.remove_prefix(std::min(list.size(), entry.size() + 1));
    const std::string_view pattern = entry.substr(0, entry.find(':'));  // A port may follow.
    if (pattern.empty()) continue;
    if (whole ? name == pattern : name.starts_with(pattern)) return !inverted;
    any = true;
  }
  return inverted || !any;
}

std::vector<Contact> Interfaces::Allowed() const {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return {};
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  std::multimap<std::tuple<bool, bool, bool, bool>, Contact> by_fitness;
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    const Contact contact = ContactOf(each->ifa_addr);
    const std::string_view name = each->ifa_name;
    if (!contact.valid() || (each->ifa_flags & IFF_UP) == 0 || !AllowsName(name)) continue;
    const bool host_only = name.starts_with("docker") || name.starts_with("virbr");
    by_fitness.emplace(
        std::tuple(IsLoopback(contact), host_only, contact.scope != 0, contact.family != AF_INET),
        contact);
  }
  std::vector<Contact> contacts;
  contacts.reserve(by_fitness.size());
  for (const auto& [fitness, contact] : by_fitness) contacts.push_back(contact);
  return contacts;
}

bool Interfaces::Allows(const Contact& own_address) const {
  if (filter_.empty()) return true;
  const std::vector<Contact> allowed = Allowed();
  return std::any_of(allowed.begin(), allowed.end(),
                     [&](const Contact& each) { return each.SameInterface(own_address); });
}

// Connecting a datagram socket picks a route and sends nothing.
bool Interfaces::AllowsRouteTo(const Contact& destination) const {
  if (filter_.empty()) return true;
  const int fd = socket(destination.family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  if (fd < 0) return false;
  SocketAddress address = AddressOf(destination);
  socklen_t size = address.size();
  const bool routed =
      connect(fd, &address.generic, size) == 0 && getsockname(fd, &address.generic, &size) == 0;
  close(fd);
  return routed && Allows(ContactAt(address));
}

bool IsLoopback(const Contact& contact) {
  if (contact.family == AF_INET) return contact.ip[0] == IN_LOOPBACKNET;
  return std::memcmp(contact.ip.data(), &in6addr_loopback, contact.ip.size()) == 0;
}

std::string HostPortText(const Contact& contact) {
  const SocketAddress address = AddressOf(contact);
  std::array<char, NI_MAXHOST> numeric{};
  getnameinfo(&address.generic, address.size(), numeric.data(), numeric.size(), nullptr, 0,
              NI_NUMERICHOST);
  const std::string host = numeric.data();
  return (contact.family == AF_INET6 ? "[" + host + "]" : host) + ":" +
         std::to_string(contact.port);
}

}  // namespace hangsight
