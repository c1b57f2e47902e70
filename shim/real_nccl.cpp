#include "shim/real_nccl.h"

#include <dlfcn.h>

#include <string>

#include "shim/loaded_libraries.h"
#include "shim/log.h"

namespace hangsight::shim {
namespace {

// A function that every NCCL has and that we do not export.
constexpr const char* kProbe = "ncclGetVersion";

// RTLD_NEXT does not see a library that a Python extension loaded locally, but a handle does.
void* OpenLocalNccl() {
  constexpr int kLoadedOnly = RTLD_LAZY | RTLD_NOLOAD;
  if (void* library = dlopen("libnccl.so.2", kLoadedOnly)) return library;
  for (const std::string& name : LoadedLibraries()) {
    void* library = dlopen(name.c_str(), kLoadedOnly);
    if (library == nullptr) continue;
    if (dlsym(library, kProbe) != nullptr) return library;
    dlclose(library);
  }
  // A binding that found our wrappers believes that NCCL is loaded, and skips loading it.
  return dlopen("libnccl.so.2", RTLD_LAZY | RTLD_LOCAL);
}

void* LocalNccl() {
  static std::atomic<void*> cached;
  if (cached.load() == nullptr) cached.store(OpenLocalNccl());
  return cached.load();
}

}  // namespace

void* FindRealFunction(const char* name) {
  void* function = dlsym(RTLD_NEXT, name);
  if (function == nullptr) {
    if (void* library = LocalNccl()) function = dlsym(library, name);
    dlerror();  // Our failed lookups are not the host's.
  }
  if (function == nullptr) {
    Warn(std::string("the program called ") + name + ", which no loaded NCCL provides");
  }
  return function;
}

const char* RealLastError() {
  const auto last_error = REAL_UNWRAPPED(ncclGetLastError);
  const char* text = last_error != nullptr ? last_error(nullptr) : nullptr;
  return text != nullptr ? text : "";
}

}  // namespace hangsight::shim
