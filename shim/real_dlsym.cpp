// Allocators and sanitizers call dlsym to find the functions that they replace, so until it has
// found glibc's, this file calls no library function.

#include "shim/real_dlsym.h"

#include <dlfcn.h>
#include <link.h>

#include <cstdint>

namespace hangsight::shim {
namespace {

BEFORE_SANITIZERS bool Equal(const char* one, const char* other) {
  return StartsWith(one, other) && StartsWith(other, one);
}

BEFORE_SANITIZERS const ElfW(Dyn) * DynamicEntry(const link_map* library, ElfW(Sxword) tag) {
  for (const ElfW(Dyn)* entry = library->l_ld; entry != nullptr && entry->d_tag != DT_NULL;
       ++entry) {
    if (entry->d_tag == tag) return entry;
  }
  return nullptr;
}

template <typename Element>
BEFORE_SANITIZERS const Element* Table(const link_map* library, ElfW(Sxword) tag) {
  const ElfW(Dyn)* entry = DynamicEntry(library, tag);
  if (entry == nullptr) return nullptr;
  // The loader leaves offsets in a read-only dynamic section, such as the vDSO's.
  const ElfW(Addr) place = entry->d_un.d_ptr;
  return reinterpret_cast<const Element*>(place < library->l_addr ? library->l_addr + place
                                                                  : place);
}

// dlsym moved from the second of these to the first in glibc 2.34.
BEFORE_SANITIZERS bool IsGlibc(const link_map* library) {
  const ElfW(Dyn)* soname = DynamicEntry(library, DT_SONAME);
  if (soname == nullptr) return false;
  const char* name = Table<char>(library, DT_STRTAB) + soname->d_un.d_val;
  return Equal(name, "libc.so.6") || Equal(name, "libdl.so.2");
}

BEFORE_SANITIZERS Dlsym DlsymIn(const link_map* library) {
  constexpr uint32_t kGnuHashOfDlsym = 0x0f4dc4ae;
  struct HashHeader {
    uint32_t buckets, first_symbol, filter_words, filter_shift;
  };
  const auto* header = Table<HashHeader>(library, DT_GNU_HASH);
  if (header == nullptr) return nullptr;
  const auto* filter = reinterpret_cast<const ElfW(Addr)*>(header + 1);
  const auto* buckets = reinterpret_cast<const uint32_t*>(filter + header->filter_words);
  const uint32_t* chains = buckets + header->buckets;
  for (uint32_t index = buckets[kGnuHashOfDlsym % header->buckets]; index != 0; ++index) {
    const ElfW(Sym)& symbol = Table<ElfW(Sym)>(library, DT_SYMTAB)[index];
    if (symbol.st_shndx != SHN_UNDEF &&
        Equal(Table<char>(library, DT_STRTAB) + symbol.st_name, "dlsym")) {
      return reinterpret_cast<Dlsym>(library->l_addr + symbol.st_value);
    }
    const bool ends_chain = (chains[index - header->first_symbol] & 1) != 0;
    if (ends_chain) break;
  }
  return nullptr;
}

// Not with dlvsym if we can help it: a preload that wraps that may come back here through dlsym.
BEFORE_SANITIZERS Dlsym FindGlibcDlsym() {
  for (const link_map* library = _r_debug.r_map; library != nullptr; library = library->l_next) {
    if (!IsGlibc(library)) continue;
    if (const Dlsym found = DlsymIn(library)) return found;
  }
#if defined(__x86_64__)
  return reinterpret_cast<Dlsym>(dlvsym(RTLD_DEFAULT, "dlsym", "GLIBC_2.2.5"));
#elif defined(__aarch64__)
  return reinterpret_cast<Dlsym>(dlvsym(RTLD_DEFAULT, "dlsym", "GLIBC_2.17"));
#else
  return dlsym;
#endif
}

BEFORE_SANITIZERS Dlsym FindNextDlsym() {
  void* next = FindAfterUs("dlsym");
  return next != nullptr ? reinterpret_cast<Dlsym>(next) : GlibcDlsym();
}

// std::atomic's members would be instrumented in a build with sanitizers.
BEFORE_SANITIZERS Dlsym Cached(Dlsym* cache, Dlsym (*find)()) {
  Dlsym function = __atomic_load_n(cache, __ATOMIC_RELAXED);
  if (function == nullptr) {
    function = find();
    __atomic_store_n(cache, function, __ATOMIC_RELAXED);
  }
  return function;
}

}  // namespace

BEFORE_SANITIZERS Dlsym GlibcDlsym() {
  static Dlsym cache;
  return Cached(&cache, FindGlibcDlsym);
}

BEFORE_SANITIZERS Dlsym NextDlsym() {
  static Dlsym cache;
  return Cached(&cache, FindNextDlsym);
}

BEFORE_SANITIZERS void* FindAfterUs(const char* name) {
  // Volatile, because a tail call would look past our caller instead.
  void* volatile found = GlibcDlsym()(RTLD_NEXT, name);
  return found;
}

}  // namespace hangsight::shim
