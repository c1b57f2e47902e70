// Somebody else's preload, which prints a line for each ncclAllReduce. It looks for the real one
// with RTLD_NEXT, and then through a handle.

#include <dlfcn.h>

#include <cstdio>

extern "C" int ncclAllReduce(void* in, void* out, size_t count, int dtype, int op, void* comm,
                             void* stream) {
  void* real = dlsym(RTLD_NEXT, "ncclAllReduce");
  if (real == nullptr) real = dlsym(dlopen("libnccl.so.2", RTLD_LAZY), "ncclAllReduce");
  std::fputs("the other preload saw a call\n", stderr);
  return reinterpret_cast<decltype(&ncclAllReduce)>(real)(in, out, count, dtype, op, comm, stream);
}
