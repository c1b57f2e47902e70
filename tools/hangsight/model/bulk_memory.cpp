#include "model/bulk_memory.h"

#include <sys/mman.h>

#include <new>

namespace hangsight {
namespace {

constexpr size_t kHugePage = 2 << 20;

class Blocks : public std::pmr::memory_resource {
  void* do_allocate(size_t size, size_t) override { return TakeBlock(size); }
  void do_deallocate(void* block, size_t size, size_t) override { ReturnBlock(block, size); }
  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }
};

Blocks blocks;

}  // namespace

void* TakeBlock(size_t size) {
  if (size < kHugePage) return operator new(size);
  void* block = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (block == MAP_FAILED) throw std::bad_alloc();
  madvise(block, size, MADV_HUGEPAGE);
  return block;
}

void ReturnBlock(void* block, size_t size) {
  if (size < kHugePage) return operator delete(block);
  munmap(block, size);
}

BulkMemory::BulkMemory() : monotonic_buffer_resource(&blocks) {}

}  // namespace hangsight
