#include "cli/library.h"

namespace hangsight {

std::filesystem::path LibraryPath() {
  const std::filesystem::path directory =
      std::filesystem::canonical("/proc/self/exe").parent_path();
  const auto library_in = [&](const char* place) {
    return (directory / place / "libhangsight.so").lexically_normal();
  };
  // Installed, in a build tree, or copied side by side.
  for (const char* place : {INSTALLED_LIB_FROM_BIN, "../lib", "."}) {
    if (std::filesystem::exists(library_in(place))) return library_in(place);
  }
  throw std::runtime_error("the library is missing: there is no " +
                           library_in(INSTALLED_LIB_FROM_BIN).string());
}

}  // namespace hangsight
