#include "shim/real_nccl.h"

#include <dlfcn.h>

#include <string>

#include "shim/cached_function.h"
#include "shim/log.h"
#include "shim/nccl_copy.h"
#include "shim/nccl_lookup.h"
#include "shim/real_dlsym.h"

namespace hangsight::shim {
namespace {

// RTLD_NEXT does not see a library that a Python extension loaded locally.
const void* LocalNccl() {
  if (const void* probe = ExportOfFile(kNcclFileName, kNcclProbe)) return probe;
  if (const void* probe = FirstExportAfterUs(kNcclProbe, nullptr)) return probe;
  // A program that found our exports believes that NCCL is loaded, and skips loading it.
  void* library = dlopen(kNcclFileName, RTLD_LAZY | RTLD_LOCAL);
  return library != nullptr ? GlibcDlsym()(library, kNcclProbe) : nullptr;
}

void* FindLinkedFunction(const char* name) {
  void* function = FindAfterUs(name);
  if (function == nullptr) {
    if (const void* probe = LocalNccl()) function = ExportReachedFrom(probe, name);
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

void* LinkedTarget(Wrapped function, const void* caller) {
  static constinit std::array<CachedFunction, kWrappedNames.size()> targets{};
  return targets[IndexOf(function)].Get(NameOf(function), [&] {
    void* target = FindIn(nullptr, NameOf(function));
    if (target != nullptr) KeepLoaded(function, target, caller);
    return target;
  });
}

}  // namespace

void* FindRealFunction(const char* name) {
  return FindIn(CopyScope::Current(), name);
}

void* RealFunction(Wrapped function, const void* caller) {
  // NCCL calls its own exports, also from threads of its own.
  NcclCopy* copy = NcclCopy::Running(caller);
  if (copy == nullptr) copy = CopyScope::Current();
  if (copy == nullptr) return LinkedTarget(function, caller);
  std::atomic<void*>& cached = copy->targets[IndexOf(function)];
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
