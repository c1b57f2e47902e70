#include "cuda/graph.h"

namespace fakegpu::cuda {
namespace {

using Executables = Handles<CUgraphExec, Graph>;
using UserObjects = Handles<CUuserObject, std::shared_ptr<void>>;

}  // namespace

extern "C" {

CUresult cuGraphDestroy(CUgraph graph) {
  return Call([&] { Graphs::Remove(graph); });
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode* nodes, size_t* count) {
  return Call([&] {
    Require(nodes == nullptr, CUDA_ERROR_NOT_SUPPORTED);
    Out(count) = Graphs::Find(graph)->operations.size();
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph,
                                     unsigned long long /*flags*/) {
  return Call([&] {
    Require(executable != nullptr);
    *executable = Executables::Add(std::make_shared<Graph>(*Graphs::Find(graph)));
  });
}

// Of the topology, only the number of nodes is compared.
CUresult cuGraphExecUpdate(CUgraphExec executable, CUgraph graph, CUgraphExecUpdateResultInfo*) {
  return Call([&] {
    Graph& current = *Executables::Find(executable);
    const Graph& next = *Graphs::Find(graph);
    Require(current.operations.size() == next.operations.size(),
            CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
    current.operations = next.operations;
    // Earlier launches may still need the old ones.
    current.user_objects.insert(current.user_objects.end(), next.user_objects.begin(),
                                next.user_objects.end());
  });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return Call([&] { Executables::Remove(executable); });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return Call([&] {
    Submit(FindStream(stream), [graph = Executables::Find(executable)](Queue& queue) {
      for (const Operation& operation : graph->operations) operation(queue);
      queue.Push([graph] {});  // The user objects must outlive the launch.
    });
  });
}

// User objects have a single reference here, which can only be moved to a graph.
CUresult cuUserObjectCreate(CUuserObject* object, void* pointer, CUhostFn destroy,
                            unsigned references, unsigned /*flags*/) {
  return Call([&] {
    Require(object && destroy);
    Require(references == 1, CUDA_ERROR_NOT_SUPPORTED);
    *object = UserObjects::Add(std::make_shared<std::shared_ptr<void>>(pointer, destroy));
  });
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned references,
                                 unsigned flags) {
  return Call([&] {
    Require(references == 1 && flags == CU_GRAPH_USER_OBJECT_MOVE, CUDA_ERROR_NOT_SUPPORTED);
    Graphs::Find(graph)->user_objects.push_back(*UserObjects::Find(object));
    UserObjects::Remove(object);
  });
}

}  // extern "C"
}  // namespace fakegpu::cuda
