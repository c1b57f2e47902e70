#include "shim/nccl_lookup.h"

#include <dlfcn.h>

#include <algorithm>
#include <cerrno>
#include <string_view>

#include "shim/bound_wrappers.h"
#include "shim/loaded_libraries.h"
#include "shim/nccl_copy.h"

namespace hangsight::shim {
namespace {

#define ALIAS(function) "p" #function,
constexpr std::array kProfilingAliases = {WRAPPED_NCCL_FUNCTIONS(ALIAS)};
#undef ALIAS

Dlsym Answer(Lookup& lookup, void* function) {
  dlerror();  // Our failed lookups are not the host's.
  lookup.handle = function;
  return [](void* answer, const char*) { return answer; };
}

// Only the loader can set what dlerror returns, so we let it fail.
Dlsym Absent() {
  return [](void*, const char* name) { return FindAfterUs(name); };
}

bool IsOurs(const void* function) {
  return function != nullptr && LibraryHolding(function) == OurLibrary();
}

bool IsProgram(void* handle) {
  return handle == LibraryHandle(nullptr).get();
}

// A wrapper that calls `target`, or null if `definition` is not in an NCCL that we can watch.
void* Wrap(Wrapped function, void* definition, void* target) {
  NcclCopy* copy = NcclCopy::Adopt(definition);
  if (copy == nullptr || !copy->Bind(function, target)) return nullptr;
  return BoundWrapper(*copy, function);
}

Dlsym AnswerWithWrapper(Lookup& lookup, Wrapped function, void* definition) {
  void* wrapper = Wrap(function, definition, definition);
  return Answer(lookup, wrapper != nullptr ? wrapper : definition);
}

Dlsym ThroughHandle(Lookup& lookup, Wrapped function, void* definition) {
  if (NcclCopy::Adopt(definition) == nullptr) return NextDlsym();
  // A later preload's dlsym may put a wrapper of its own in between.
  void* target = NextDlsym()(lookup.handle, lookup.name);
  if (target == nullptr || IsOurs(target)) return NextDlsym();
  void* wrapper = Wrap(function, definition, target);
  return Answer(lookup, wrapper != nullptr ? wrapper : target);
}

bool LoadedNcclHas(const char* name) {
  const LibraryHandle nccl(kNcclFileName);
  return nccl.get() != nullptr && GlibcDlsym()(nccl.get(), name) != nullptr;
}

// After the global scope, RTLD_DEFAULT searches the libraries that were opened with its caller.
Dlsym InLocalScope(Lookup& lookup, Wrapped function, const void* caller) {
  const link_map* library = LibraryHolding(caller);
  if (library == nullptr || library->l_name[0] == '\0') return Absent();
  const LibraryHandle own(library->l_name);
  if (own.get() == nullptr) return Absent();
  if (void* definition = GlibcDlsym()(own.get(), lookup.name)) {
    return IsOurs(definition) ? Absent() : AnswerWithWrapper(lookup, function, definition);
  }
  if (LoadedNcclHas(lookup.name)) {
    // Only the loader knows whether that one was opened with the caller. We do not hide its alias.
    lookup.name = kProfilingAliases[IndexOf(function)];
  } else {
    // This fails in the words that RTLD_DEFAULT would. The caller keeps its own handle valid.
    lookup.handle = own.get();
  }
  return GlibcDlsym();
}

Dlsym Route(Lookup& lookup, Wrapped function, const void* caller) {
  void* first = GlibcDlsym()(lookup.handle, lookup.name);
  if (!IsOurs(first)) {
    const bool by_handle = first != nullptr && lookup.handle != RTLD_DEFAULT;
    return by_handle ? ThroughHandle(lookup, function, first) : NextDlsym();
  }
  // Somebody who opens our library by name does mean our export.
  if (lookup.handle != RTLD_DEFAULT && !IsProgram(lookup.handle)) return NextDlsym();
  if (void* next = FindAfterUs(lookup.name)) {
    // Like a linked call, this goes through our export and then through any later preload.
    void* wrapper = Wrap(function, next, next);
    return Answer(lookup, wrapper != nullptr ? wrapper : first);
  }
  return lookup.handle == RTLD_DEFAULT ? InLocalScope(lookup, function, caller) : Absent();
}

}  // namespace

Dlsym RouteNcclLookup(Lookup& lookup, const void* caller) {
  const auto* name =
      std::find(kWrappedNames.begin(), kWrappedNames.end(), std::string_view(lookup.name));
  // With RTLD_NEXT, an earlier preload finds our export, which is how its calls reach us.
  if (name == kWrappedNames.end() || lookup.handle == RTLD_NEXT) return NextDlsym();
  const int error = errno;
  const Dlsym finish = Route(lookup, static_cast<Wrapped>(name - kWrappedNames.begin()), caller);
  errno = error;
  return finish;
}

}  // namespace hangsight::shim
