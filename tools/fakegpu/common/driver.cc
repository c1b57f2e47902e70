#include "common/driver.h"

#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>

namespace fakegpu {
namespace {

void* OrDie(void* result) {
  if (result) return result;
  std::fprintf(stderr, "fakegpu: %s; put fakegpu's directory first in LD_LIBRARY_PATH\n",
               dlerror());
  std::abort();
}

void* OpenDriver() {
  void* driver = OrDie(dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL));
  OrDie(dlsym(driver, "fakegpuKernelView"));  // Refuses to drive a real GPU.
  return driver;
}

}  // namespace

void* DriverSymbol(const char* name) {
  static void* const driver = OpenDriver();
  return OrDie(dlsym(driver, name));
}

}  // namespace fakegpu
