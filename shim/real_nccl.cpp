#include "shim/real_nccl.h"

#include <dlfcn.h>

#include <string>

#include "shim/loaded_libraries.h"
#include "shim/log.h"
#include "shim/nccl_copy.h"
#include "shim/real_dlsym.h"

namespace hangsight::shim {
namespace {

// RTLD_NEXT does not see a library that a Python extension loaded locally, but a handle does.
void* OpenLocalNccl() {
  if (void* library = LibraryHandle(kNcclFileName).Keep()) return library;
  for (const std::string& name : LoadedLibraries()) {
    LibraryHandle library(name.c_str());
    if (library.get() != nullptr && GlibcDlsym()(library.get(), kNcclProbe) != nullptr) {
      return library.Keep();
    }
  }
  // A binding that found our wrappers believes that NCCL is loaded, and skips loading it.
  return dlopen(kNcclFileName, RTLD_LAZY | RTLD_LOCAL);
}

void* LocalNccl() {
  static std::atomic<void*> cached;
  if (cached.load() == nullptr) cached.store(OpenLocalNccl());
  return cached.load();
}

void* FindLinkedFunction(const char* name) {
  void* function = FindAfterUs(name);
  if (function == nullptr) {
    if (void* library = LocalNccl()) function = GlibcDlsym()(library, name);
    dlerror();  // Our failed lookups are not the host's.
  }
  return function;
}

void* FindIn(const NcclCopy* copy, const char* name) {
  void* function = copy != nullptr ? copy->Find(name) : FindLinkedFunction(name);
  if (function == nullptr) {
    Warn(std::string("the program called ") + name + ", which no loaded NCCL provides");
  }
  return function;
}

}  // namespace

void* FindRealFunction(const char* name) {
  return FindIn(CopyScope::Current(), name);
}

void* RealFunction(Wrapped function, const void* caller) {
  static Targets linked_targets;
  // NCCL calls its own exports, also from threads of its own.
  NcclCopy* copy = NcclCopy::Running(caller);
  if (copy == nullptr) copy = CopyScope::Current();
  std::atomic<void*>& cached =
      (copy != nullptr ? copy->targets : linked_targets)[IndexOf(function)];
  void* target = cached.load(std::memory_order_acquire);
  if (target == nullptr) {
    target = FindIn(copy, NameOf(function));
    cached.store(target, std::memory_order_release);
  }
  return target;
}

const char* RealLastError() {
  const auto last_error = REAL_UNWRAPPED(ncclGetLastError);
  const char* text = last_error != nullptr ? last_error(nullptr) : nullptr;
  return text != nullptr ? text : "";
}

}  // namespace hangsight::shim
