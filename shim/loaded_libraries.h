#pragma once

#include <dlfcn.h>
#include <link.h>

#include <string>
#include <utility>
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

// Opens a library only if it is loaded. Not for use in a lookup: library_search.h says why.
class LibraryHandle {
 public:
  explicit LibraryHandle(const char* name) : handle_(dlopen(name, RTLD_LAZY | RTLD_NOLOAD)) {}
  LibraryHandle(const LibraryHandle&) = delete;
  LibraryHandle& operator=(const LibraryHandle&) = delete;
  ~LibraryHandle() {
    if (handle_ != nullptr) dlclose(handle_);
  }

  void* get() const { return handle_; }

  // The library then stays loaded for good.
  void* Keep() { return std::exchange(handle_, nullptr); }

 private:
  void* handle_;
};

}  // namespace hangsight::shim
