#include "shim/nccl_copy.h"

#include <memory>
#include <new>
#include <span>

#include "shim/loaded_libraries.h"
#include "shim/real_dlsym.h"

namespace hangsight::shim {
namespace {

// An earlier preload forwards to our exports, so forwarding to it would go round in a circle.
// This is also false for a library in another namespace, which has its own CUDA driver.
bool LoadedAfterUs(const link_map* library) {
  const link_map* ours = OurLibrary();
  while (library != nullptr && library->l_prev != ours) library = library->l_prev;
  return library != nullptr;
}

bool IsLinkedCopy(const void* probe, bool first) {
  if (const void* global = FindAfterUs(kNcclProbe)) return global == probe;
  const LibraryHandle by_name(kNcclFileName);
  return by_name.get() == nullptr ? first : GlibcDlsym()(by_name.get(), kNcclProbe) == probe;
}

}  // namespace

NcclCopy::NcclCopy(void* handle, const void* probe)
    : handle_(handle),
      code_(SegmentHolding(probe)),
      linked_(IsLinkedCopy(probe, slots_[0] == nullptr)) {}

NcclCopy* NcclCopy::Adopt(const void* function) {
  if (NcclCopy* known = Running(function)) return known;
  const link_map* library = LibraryHolding(function);
  if (library == nullptr || library->l_name[0] == '\0') return nullptr;
  LibraryHandle handle(library->l_name);
  const void* probe = handle.get() != nullptr ? GlibcDlsym()(handle.get(), kNcclProbe) : nullptr;
  if (probe == nullptr || LibraryHolding(probe) != library || !LoadedAfterUs(library)) {
    return nullptr;
  }
  std::unique_ptr<NcclCopy> copy(new (std::nothrow) NcclCopy(handle.get(), probe));
  // No lock: the loader may hold its own while it runs a constructor that calls dlsym.
  for (size_t slot = 0; copy != nullptr && slot < kMost; ++slot) {
    copy->slot_ = slot;
    NcclCopy* occupant = nullptr;
    if (slots_[slot].compare_exchange_strong(occupant, copy.get())) {
      handle.Keep();
      return copy.release();
    }
    if (occupant->handle_ == handle.get()) return occupant;
  }
  return nullptr;
}

void* NcclCopy::Find(const char* name) const {
  void* function = GlibcDlsym()(handle_, name);
  if (function == nullptr) dlerror();  // Our failed lookups are not the host's.
  return function;
}

bool NcclCopy::Bind(Wrapped function, void* target) {
  void* bound = nullptr;
  return targets[IndexOf(function)].compare_exchange_strong(bound, target) || bound == target;
}

NcclCopy::Segment NcclCopy::SegmentHolding(const void* address) {
  struct Search {
    const void* address;
    Segment found;
  } search{address, {}};
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* state) {
        auto& [wanted, found] = *static_cast<Search*>(state);
        for (const ElfW(Phdr) & header : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
          const Segment segment{library->dlpi_addr + header.p_vaddr, header.p_memsz};
          if (header.p_type == PT_LOAD && segment.Holds(wanted)) found = segment;
        }
        return static_cast<int>(found.size != 0);
      },
      &search);
  return search.found;
}

}  // namespace hangsight::shim
