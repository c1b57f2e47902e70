#include "shim/real_runtime.h"

#include <dlfcn.h>

#include <string_view>

#include "shim/library_search.h"
#include "shim/real_dlsym.h"

namespace hangsight::shim {
namespace {

// Profilers and GPU-sharing layers are preloaded too, and their wrappers have no version.
void* InLaterPreload(const char* name) {
  void* function = FindAfterUs(name);
  Dl_info library{.dli_fname = ""};
  if (function == nullptr || dladdr(function, &library) == 0) return nullptr;
  const std::string_view path = library.dli_fname;
  return path.substr(path.rfind('/') + 1).starts_with("libcudart") ? nullptr : function;
}

}  // namespace

void* FindRuntimeFunction(const char* name, const char* version) {
  void* function = InLaterPreload(name);
  if (function == nullptr) function = dlvsym(RTLD_NEXT, name, version);
  // The version is also the runtime's file name, unless a wheel has renamed its copy.
  if (function == nullptr) function = ExportOfFile(version, name);
  if (function == nullptr) function = FirstExportAfterUs(name, version);
  dlerror();  // Our failed lookups are not the host's.
  return function;
}

}  // namespace hangsight::shim
