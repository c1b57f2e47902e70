#pragma once

#include <link.h>

#include <string>
#include <vector>

namespace hangsight::shim {

// Their paths, in the order that they were loaded, without the executable.
inline std::vector<std::string> LoadedLibraries() {
  std::vector<std::string> names;
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* list) {
        if (library->dlpi_name != nullptr && library->dlpi_name[0] != '\0') {
          static_cast<std::vector<std::string>*>(list)->emplace_back(library->dlpi_name);
        }
        return 0;
      },
      &names);
  return names;
}

}  // namespace hangsight::shim
