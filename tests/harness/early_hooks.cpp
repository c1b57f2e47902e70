// A preload that finds malloc and dlvsym with dlsym when they are first called, which is before any
// constructor. It has no way out if that lookup comes back to it.

#include <dlfcn.h>

#include <cstdlib>

namespace {

template <typename Function>
Function* Next(Function*& cached, const char* name) {
  static volatile bool looking = false;
  if (cached == nullptr) {
    if (looking) abort();
    looking = true;
    cached = reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
    looking = false;
  }
  return cached;
}

}  // namespace

extern "C" void* malloc(size_t size) noexcept {
  static void* (*real)(size_t);
  return Next(real, "malloc")(size);
}

extern "C" void* dlvsym(void* handle, const char* name, const char* version) noexcept {
  static void* (*real)(void*, const char*, const char*);
  return Next(real, "dlvsym")(handle, name, version);
}
