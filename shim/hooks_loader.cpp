// The exported dlclose and dladdr, which hide the side effects of our answers to dlsym. Unlike
// dlsym, neither depends on who calls it.

#include "shim/hooks_loader.h"

#include <dlfcn.h>

#include "shim/bound_wrappers.h"
#include "shim/real_dlsym.h"

namespace hangsight::shim {
namespace {

[[gnu::tls_model("initial-exec")]] constinit thread_local int open_dlcloses = 0;

template <typename Function>
BEFORE_SANITIZERS Function* Displaced(Function** cache, const char* name) {
  Function* function = __atomic_load_n(cache, __ATOMIC_RELAXED);
  if (function == nullptr) {
    function = reinterpret_cast<Function*>(NextExport(name));
    __atomic_store_n(cache, function, __ATOMIC_RELAXED);
  }
  return function;
}

}  // namespace

bool InsideDlclose() {
  return open_dlcloses > 0;
}

}  // namespace hangsight::shim

using namespace hangsight::shim;

extern "C" {

[[gnu::visibility("default")]] BEFORE_SANITIZERS int dlclose(void* handle) noexcept {
  static int (*cache)(void*);
  ++open_dlcloses;
  const int result = Displaced(&cache, "dlclose")(handle);
  --open_dlcloses;
  __atomic_fetch_add(&dlcloses_returned, 1, __ATOMIC_RELEASE);
  return result;
}

// Programs ask this to learn which NCCL they have, and where its other files are.
[[gnu::visibility("default")]] BEFORE_SANITIZERS int dladdr(const void* address,
                                                            Dl_info* info) noexcept {
  static int (*cache)(const void*, Dl_info*);
  return Displaced(&cache, "dladdr")(Unwrapped(address), info);
}

}  // extern "C"
