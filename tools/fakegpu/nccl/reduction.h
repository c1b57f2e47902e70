// Arithmetic on NCCL's datatypes.
#pragma once

#include <nccl.h>

#include <span>
#include <vector>

namespace fakegpu::nccl {

size_t TypeSize(ncclDataType_t type);

// Combines element by element, in the order given. `op` is one of the built-in reductions.
void Reduce(ncclDataType_t type, ncclRedOp_t op, const std::vector<const char*>& inputs,
            std::span<char> output);

void Scale(ncclDataType_t type, const char* scalar, std::span<char> values);

}  // namespace fakegpu::nccl
