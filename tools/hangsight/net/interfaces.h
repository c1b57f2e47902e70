// Which of this host's network interfaces a watcher may use.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "hangsight/contact.h"

namespace hangsight {

class Interfaces {
 public:
  // `filter` is as NCCL_SOCKET_IFNAME: prefixes of names, after a ^ that inverts them and a = that
  // asks for whole names. An empty one allows all.
  explicit Interfaces(std::string filter) : filter_(std::move(filter)) {}
  static Interfaces OfTheJob();

  bool AllowsName(std::string_view name) const;

  // The addresses of those that are up and allowed, the likeliest to reach other nodes first.
  std::vector<Contact> Allowed() const;

  bool Allows(const Contact& own_address) const;
  bool AllowsRouteTo(const Contact& destination) const;

 private:
  std::string filter_;
};

bool IsLoopback(const Contact& contact);

// As ParseHostPort reads it.
std::string HostPortText(const Contact& contact);

}  // namespace hangsight
