// Calls dlsym from inside a library, since the answer depends on who asks.

#include <dlfcn.h>

extern "C" void* ask(void* handle, const char* name, const char** error) {
  void* found = dlsym(handle, name);
  *error = dlerror();
  return found;
}
