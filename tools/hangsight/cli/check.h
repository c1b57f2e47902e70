#pragma once

#include <string>
#include <vector>

namespace hangsight {

// One line of `hangsight doctor`.
struct Check {
  enum Result {
    kOk,
    kLimited,  // Jobs are watched, and reports say less.
    kProblem,  // Jobs are not watched.
  };

  Result result;
  std::string subject;
  std::string text;
  std::string fix;
};

using Checks = std::vector<Check>;

Checks CheckHost();

// `name` is looked for as a shell would. Throws std::runtime_error if there is no such file.
Checks CheckProgram(const std::string& name);

}  // namespace hangsight
