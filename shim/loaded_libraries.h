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

inline const link_map* LibraryHolding(const void* address) {
  Dl_info info{};
  void* library = nullptr;
  if (dladdr1(address, &info, &library, RTLD_DL_LINKMAP) == 0) return nullptr;
  return static_cast<const link_map*>(library);
}

inline const link_map* OurLibrary() {
  return LibraryHolding(reinterpret_cast<const void*>(&OurLibrary));
}

// Opens a library only if it is loaded. A null name means the program and the global scope.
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
