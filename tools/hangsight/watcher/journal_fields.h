// Turns the journal's fixed-size fields into those of a snapshot.
#pragma once

#include <cstring>
#include <string>

#include "hangsight/journal.h"
#include "model/snapshot.pb.h"

namespace hangsight {

template <size_t size>
std::string TextIn(const std::array<char, size>& field) {
  return {field.data(), strnlen(field.data(), size)};
}

inline void AddDependencies(const journal::Dependencies& from,
                            google::protobuf::RepeatedPtrField<pb::Dependency>& to) {
  for (const journal::Dependency& dependency : from) {
    if (dependency.communicator == 0) continue;
    pb::Dependency& added = *to.Add();
    added.set_serial(dependency.communicator);
    added.set_index(dependency.index);
  }
}

}  // namespace hangsight
