#include "cli/colour.h"

#include <spdlog/fmt/fmt.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <sstream>

namespace hangsight {
namespace {

// By the beginning of a line, of which the first that fits counts.
constexpr std::array<std::pair<std::string_view, std::string_view>, 8> kStyles = {{
    {"hangsight: resolved: ", "32"},
    {"hangsight: advice: ", "33"},
    {"hangsight: ", "1;31"},
    {"  ! #", "31"},
    {"Job", "1"},
    {"Collectives in ", "1"},
    {"Sends and receives in ", "1"},
    {"Stacks", "1"},
}};

std::string_view VariableOrEmpty(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

bool WantsColour() {
  return isatty(STDOUT_FILENO) != 0 && VariableOrEmpty("NO_COLOR").empty() &&
         VariableOrEmpty("TERM") != "dumb";
}

std::string Coloured(const std::string& text) {
  std::string coloured;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    const auto* style = std::find_if(kStyles.begin(), kStyles.end(), [&](const auto& each) {
      return line.starts_with(each.first);
    });
    coloured += style != kStyles.end() ? fmt::format("\033[{}m{}\033[0m\n", style->second, line)
                                       : line + "\n";
  }
  return coloured;
}

}  // namespace hangsight
