#include "nccl/address.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <tuple>

#include "common/environment.h"
#include "nccl/call.h"

namespace fakegpu::nccl {
namespace {

// A list of prefixes. A leading ^ inverts it, and a leading = asks for whole names.
bool Selected(std::string_view name, std::string_view filter) {
  if (filter.empty()) return true;
  const bool inverted = filter.starts_with('^');
  if (inverted) filter.remove_prefix(1);
  const bool exact = filter.starts_with('=');
  if (exact) filter.remove_prefix(1);
  const auto patterns = SplitAtCommas(filter);
  return inverted != std::any_of(patterns.begin(), patterns.end(), [&](const std::string& pattern) {
           return exact ? name == pattern : name.starts_with(pattern);
         });
}

Address ToAddress(const sockaddr* source) {
  Address address{};
  address.any.sa_family = source->sa_family;
  std::memcpy(&address, source, address.size());
  return address;
}

bool SharesSubnet(const ifaddrs& interface, const Address& other) {
  const Address own = ToAddress(interface.ifa_addr);
  if (own.any.sa_family != other.any.sa_family || !interface.ifa_netmask) return false;
  const Address mask = ToAddress(interface.ifa_netmask);
  if (own.any.sa_family == AF_INET) {
    return ((own.v4.sin_addr.s_addr ^ other.v4.sin_addr.s_addr) & mask.v4.sin_addr.s_addr) == 0;
  }
  for (size_t i = 0; i < sizeof(in6_addr); ++i) {
    const int difference = own.v6.sin6_addr.s6_addr[i] ^ other.v6.sin6_addr.s6_addr[i];
    if (difference & mask.v6.sin6_addr.s6_addr[i]) return false;
  }
  return true;
}

// Smaller is better.
auto Preference(const ifaddrs& interface, const std::optional<Address>& root) {
  return std::tuple(
      !(root && SharesSubnet(interface, *root)), interface.ifa_addr->sa_family != AF_INET,
      (interface.ifa_flags & IFF_LOOPBACK) != 0, Selected(interface.ifa_name, "docker,virbr"));
}

}  // namespace

std::string Address::ToString() const {
  char host[NI_MAXHOST] = "?";
  char port[NI_MAXSERV] = "?";
  getnameinfo(&any, size(), host, sizeof host, port, sizeof port, NI_NUMERICHOST | NI_NUMERICSERV);
  return std::string(host) + "<" + port + ">";
}

std::optional<Address> FixedRootAddress() {
  const std::string text = TextSetting("NCCL_COMM_ID");
  if (text.empty()) return std::nullopt;
  constexpr char kUsage[] = "NCCL_COMM_ID must be HOST:PORT or [IPV6]:PORT";
  const size_t colon = text.rfind(':');
  Require(colon != std::string::npos, kUsage);
  std::string host = text.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  const std::string port = text.substr(colon + 1);
  const int64_t port_number = ParseInteger(port).value_or(0);
  Require(port_number > 0 && port_number <= UINT16_MAX, kUsage);
  const addrinfo hints = {.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  Require(getaddrinfo(host.c_str(), port.c_str(), &hints, &found) == 0, kUsage);
  const Address address = ToAddress(found->ai_addr);
  freeaddrinfo(found);
  return address;
}

Address LocalAddress() {
  const std::string filter = TextSetting("NCCL_SOCKET_IFNAME");
  const std::optional<Address> root = FixedRootAddress();
  ifaddrs* first = nullptr;
  Require(getifaddrs(&first) == 0, "cannot list the network interfaces", ncclSystemError);
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  const ifaddrs* best = nullptr;
  for (const ifaddrs* next = first; next; next = next->ifa_next) {
    const int family = next->ifa_addr ? next->ifa_addr->sa_family : AF_UNSPEC;
    if (family != AF_INET && family != AF_INET6) continue;
    if (!(next->ifa_flags & IFF_UP) || !Selected(next->ifa_name, filter)) continue;
    if (!best || Preference(*next, root) < Preference(*best, root)) best = next;
  }
  if (!best) throw Failure{ncclInvalidUsage, "no interface matches NCCL_SOCKET_IFNAME=" + filter};
  return ToAddress(best->ifa_addr);
}

}  // namespace fakegpu::nccl
