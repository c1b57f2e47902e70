#pragma once

#include <list>
#include <set>
#include <vector>

#include "watcher/process_log.h"

namespace hangsight {

// The contacts in the unique ids that a node's ranks have used.
class Stamps {
 public:
  // Those of the communicators that are new since the last call.
  std::vector<Contact> NewIn(std::list<ProcessLog>& logs) {
    std::vector<Contact> contacts;
    std::set<std::pair<uint64_t, uint32_t>> present;
    for (ProcessLog& log : logs) {
      for (const auto& [serial, member] : log.members()) {
        if (!member.info.meeting_point.valid()) continue;
        present.emplace(log.id(), serial);
        if (!read_.contains({log.id(), serial})) contacts.push_back(member.info.meeting_point);
      }
    }
    read_ = std::move(present);
    return contacts;
  }

 private:
  std::set<std::pair<uint64_t, uint32_t>> read_;  // By process and serial.
};

}  // namespace hangsight
