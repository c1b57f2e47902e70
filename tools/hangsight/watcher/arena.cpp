#include "watcher/arena.h"

#include <sys/mman.h>

#include <new>

namespace hangsight {
namespace {

constexpr size_t kMessageBlock = 32 << 10;
constexpr size_t kSnapshotBlock = 16 << 20;
constexpr size_t kHugePage = 2 << 20;

// Large blocks go back to the system after each pull, and take few page faults.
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

google::protobuf::ArenaOptions OptionsFor(Arena::Use use) {
  google::protobuf::ArenaOptions options;
  options.start_block_size = kMessageBlock;
  options.max_block_size = use == Arena::Use::kSnapshot ? kSnapshotBlock : kMessageBlock;
  options.block_alloc = TakeBlock;
  options.block_dealloc = ReturnBlock;
  return options;
}

}  // namespace

Arena::Arena(Use use) : arena_(OptionsFor(use)) {}

}  // namespace hangsight
