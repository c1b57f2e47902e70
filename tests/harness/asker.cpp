// Calls dlsym from inside a library, since the answer depends on who asks.

#include <dlfcn.h>

extern "C" void* ask(void* handle, const char* name, const char** error) {
  void* found = dlsym(handle, name);
  *error = dlerror();
  return found;
}

extern "C" void ask_for_ever(void* handle, const char* name) {
  while (dlsym(handle, name) != nullptr) {
  }
}
