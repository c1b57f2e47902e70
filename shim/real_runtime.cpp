#include "shim/real_runtime.h"

#include <dlfcn.h>

#include <string_view>

#include "shim/loaded_libraries.h"

namespace hangsight::shim {
namespace {

Dl_info LibraryOf(const void* function) {
  Dl_info library{.dli_fname = ""};
  dladdr(function, &library);
  return library;
}

// Profilers and GPU-sharing layers are preloaded too, and their wrappers have no version.
void* InLaterPreload(const char* name) {
  void* function = dlsym(RTLD_NEXT, name);
  if (function == nullptr) return nullptr;
  const std::string_view path = LibraryOf(function).dli_fname;
  return path.substr(path.rfind('/') + 1).starts_with("libcudart") ? nullptr : function;
}

// The handle stays open, so that the function is never unloaded.
void* InLibrary(const char* path, const char* name, const char* version) {
  void* library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return nullptr;
  void* function = dlvsym(library, name, version);
  const auto* ours = reinterpret_cast<const void*>(&FindRuntimeFunction);
  if (function != nullptr && LibraryOf(function).dli_fbase != LibraryOf(ours).dli_fbase) {
    return function;
  }
  dlclose(library);
  return nullptr;
}

}  // namespace

void* FindRuntimeFunction(const char* name, const char* version) {
  void* function = InLaterPreload(name);
  if (function == nullptr) function = dlvsym(RTLD_NEXT, name, version);
  // The version is also the runtime's file name, unless a wheel has renamed its copy.
  if (function == nullptr) function = InLibrary(version, name, version);
  if (function == nullptr) {
    for (const std::string& path : LoadedLibraries()) {
      if ((function = InLibrary(path.c_str(), name, version)) != nullptr) break;
    }
  }
  dlerror();  // Our failed lookups are not the host's.
  return function;
}

}  // namespace hangsight::shim
