#pragma once

#include <list>
#include <utility>
#include <vector>

#include "watcher/process_log.h"

namespace hangsight {

// The contacts in the unique ids of the communicators that are new since the last call.
inline std::vector<Contact> TakeStamps(std::list<ProcessLog>& logs) {
  std::vector<Contact> contacts;
  for (ProcessLog& log : logs) {
    for (const auto& [serial, member] : log.awake()) {
      const Contact& contact = member->info.meeting_point;
      if (contact.valid() && !std::exchange(member->stamp_taken, true)) contacts.push_back(contact);
    }
  }
  return contacts;
}

}  // namespace hangsight
