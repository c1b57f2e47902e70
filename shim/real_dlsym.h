// Reaches the dlsym that ours displaces.
#pragma once

// For code that runs while a sanitizer looks up what it intercepts, before it can check anything.
#define BEFORE_SANITIZERS __attribute__((no_sanitize("address", "thread", "undefined")))

namespace hangsight::shim {

using Dlsym = void* (*)(void* handle, const char* name);

// The loader's own, which no preload has a say in.
Dlsym GlibcDlsym();

// What the program would call without us: a later preload's, or else glibc's.
Dlsym NextDlsym();

// Looks past our library, through the rest of the global scope.
void* FindAfterUs(const char* name);

// Unlike strncmp, this is not intercepted by anybody.
BEFORE_SANITIZERS inline bool StartsWith(const char* text, const char* prefix) {
  while (*prefix != '\0') {
    if (*text++ != *prefix++) return false;
  }
  return true;
}

}  // namespace hangsight::shim
