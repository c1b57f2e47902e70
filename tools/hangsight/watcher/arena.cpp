#include "watcher/arena.h"

#include "model/bulk_memory.h"

namespace hangsight {
namespace {

constexpr size_t kMessageBlock = 32 << 10;
constexpr size_t kSnapshotBlock = 16 << 20;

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
