#pragma once

#include "cuda/context.h"

namespace fakegpu::cuda {

enum class MemoryKind { kPageable, kPinned, kRegistered, kDevice };

struct Region {
  char* bytes;  // Where the CPU can reach the contents.
  MemoryKind kind;
};

// Fails if the range starts inside an allocation and runs past its end.
Region Locate(CUdeviceptr address, size_t size);

void FreeAllMemory(Context& context);

}  // namespace fakegpu::cuda
