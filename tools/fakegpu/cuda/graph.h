#pragma once

#include <memory>
#include <vector>

#include "cuda/stream.h"

namespace fakegpu::cuda {

// Serves as both CUgraph and CUgraphExec. The operations are in the order they were captured,
// which satisfies every dependency, and they replay one after another.
struct Graph {
  std::vector<Operation> operations;
  std::vector<std::shared_ptr<void>> user_objects;
};

using Graphs = Handles<CUgraph, Graph>;

}  // namespace fakegpu::cuda
