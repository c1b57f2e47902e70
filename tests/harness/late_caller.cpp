// Makes its first linked calls in its destructor, which runs in a dlclose or at exit.

#include <cuda_runtime_api.h>

#include <cstdio>

extern "C" int ncclCommDestroy(void*);

namespace {

[[gnu::destructor]] void End() {
  std::fprintf(stderr, "caller got %d %d\n", ncclCommDestroy(nullptr), cudaDeviceSynchronize());
}

}  // namespace
