#pragma once

#include <optional>
#include <string>

namespace hangsight {

struct DumpOptions {
  std::optional<std::string> target;
  std::string format = "text";
  std::string output;
};

// Returns 1 if a finding is unresolved, else 0. Throws std::runtime_error if it could not look.
int Dump(const DumpOptions& options);

}  // namespace hangsight
