#include "stacks/process_memory.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>

namespace hangsight {

ProcessMemory::~ProcessMemory() {
  close(fd_);
}

bool ProcessMemory::Read(uintptr_t address, void* to, size_t size) const {
  return pread(fd_, to, size, static_cast<off_t>(address)) == static_cast<ssize_t>(size);
}

bool PageCache::Read(uintptr_t address, void* to, size_t size) {
  for (auto* out = static_cast<char*>(to); size > 0;) {
    const size_t offset = address % kPageBytes;
    const auto [page, is_new] = pages_.try_emplace(address - offset);
    if (is_new && !memory_.Read(page->first, page->second.data(), kPageBytes)) {
      pages_.erase(page);
      return false;
    }
    const size_t part = std::min(size, kPageBytes - offset);
    std::memcpy(out, page->second.data() + offset, part);
    out += part;
    address += part;
    size -= part;
  }
  return true;
}

}  // namespace hangsight
