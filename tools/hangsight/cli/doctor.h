#pragma once

#include <optional>
#include <string>

namespace hangsight {

// Returns 1 if jobs cannot be watched, else 0. Throws std::runtime_error if it could not look.
int Doctor(const std::optional<std::string>& program);

}  // namespace hangsight
