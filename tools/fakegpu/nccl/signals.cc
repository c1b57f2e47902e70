// One-sided signals. Only the rank that waits for one blocks its stream.
#include <span>

#include "nccl/group.h"

#if NCCL_VERSION_CODE < 22900
struct ncclWaitSignalDesc_t {
  int opCnt;
  int peer;
  int sigIdx;
  int ctx;
};
#endif

namespace fakegpu::nccl {
namespace {

constexpr int kVersionWithSignals = 22900;

void AddSignal(const CommunicatorPtr& comm, const Signal& signal, cudaStream_t stream) {
  RequireVersion(kVersionWithSignals);
  comm->RequireReady();
  Require(signal.peer >= 0 && signal.peer < comm->size() && signal.peer != comm->rank,
          "the peer of a signal is invalid");
  Plan& plan = PlanFor(comm);
  plan.AddStream(stream);
  plan.work.signals.push_back(signal);
}

}  // namespace

NCCL_EXPORT(ncclResult_t, ncclSignal, int peer, int index, int context, unsigned int flags,
            ncclComm_t handle, cudaStream_t stream) {
  return InGroupOn(handle, [&](const CommunicatorPtr& comm) {
    Require(index == 0 && context == 0 && flags == 0, "index, context and flags must be 0");
    AddSignal(comm, {.peer = peer, .awaited = 0}, stream);
  });
}

NCCL_EXPORT(ncclResult_t, ncclWaitSignal, int count, ncclWaitSignalDesc_t* signals,
            ncclComm_t handle, cudaStream_t stream) {
  return InGroupOn(handle, [&](const CommunicatorPtr& comm) {
    Require(count > 0 && signals != nullptr, "no signal is listed");
    for (const ncclWaitSignalDesc_t& signal : std::span(signals, count)) {
      Require(signal.opCnt > 0, "the number of signals must be positive");
      AddSignal(comm, {.peer = signal.peer, .awaited = signal.opCnt}, stream);
    }
  });
}

}  // namespace fakegpu::nccl
