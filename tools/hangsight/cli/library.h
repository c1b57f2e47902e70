#pragma once

#include <filesystem>

namespace hangsight {

// The preload library that belongs to this executable. Throws std::runtime_error.
std::filesystem::path LibraryPath();

}  // namespace hangsight
