// Looks up an NCCL function in its destructor, and calls it. That runs in a dlclose or at exit.

#include <dlfcn.h>

#include <cstdio>

namespace {

[[gnu::constructor]] void Start() {
  std::fputs("asker constructed\n", stderr);
}

[[gnu::destructor]] void End() {
  auto* finalize = reinterpret_cast<int (*)(void*)>(dlsym(RTLD_DEFAULT, "ncclCommFinalize"));
  std::fprintf(stderr, "asker got %d\n", finalize != nullptr ? finalize(nullptr) : -1);
}

}  // namespace
