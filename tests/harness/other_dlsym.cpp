// Somebody else's preload, whose dlsym hands out an ncclAllReduce that prints a line for each call.
// It passes lookups on to the next dlsym, or with OTHER_DLSYM_SKIPS straight to glibc's.

#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>

namespace {

using Dlsym = void* (*)(void*, const char*);

int (*real_all_reduce)(void*, void*, size_t, int, int, void*, void*);

int AllReduce(void* in, void* out, size_t count, int dtype, int op, void* comm, void* stream) {
  std::fputs("the other preload saw a call\n", stderr);
  return real_all_reduce(in, out, count, dtype, op, comm, stream);
}

// Not strcmp, which a sanitizer cannot serve while it looks up what it intercepts.
bool Equal(const char* one, const char* other) {
  while (*one != '\0' && *one == *other) ++one, ++other;
  return *one == *other;
}

Dlsym Next() {
  void* found = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
  if (found == nullptr) found = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.17");
  const auto glibc = reinterpret_cast<Dlsym>(found);
  if (getenv("OTHER_DLSYM_SKIPS") != nullptr) return glibc;
  // Volatile, because a tail call would change the meaning of RTLD_NEXT.
  void* volatile next = glibc(RTLD_NEXT, "dlsym");
  return reinterpret_cast<Dlsym>(next);
}

}  // namespace

extern "C" void* dlsym(void* handle, const char* name) noexcept {
  void* found = Next()(handle, name);
  if (found == nullptr || !Equal(name, "ncclAllReduce")) return found;
  real_all_reduce = reinterpret_cast<decltype(real_all_reduce)>(found);
  return reinterpret_cast<void*>(AllReduce);
}
