// Follows each thread's calls and groups up to the moment that NCCL launches them.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "shim/communicator.h"
#include "shim/creation.h"
#include "shim/nccl_copy.h"
#include "shim/shim.h"

namespace hangsight::shim {

// Calls in an open group have not been made yet, as far as other ranks can tell.
struct Group {
  std::vector<Call> calls;
  std::vector<Launch> launches;
  std::vector<Creation> creations;
  std::vector<Launch> replayed;  // No part of the group: room that spares a replay its allocation.
};

struct ParkedGroup {
  int depth;
  Group* group;
};

struct ThreadState {
  bool inside_hook;
  bool group_failed;  // A call of the open group was refused with the verdict.
  int group_depth;
  Group* group;  // Freed through a pthread key, so that this stays trivially destructible.
  std::array<ParkedGroup, NcclCopy::kMost> parked;
};

[[gnu::tls_model("initial-exec")]] inline constinit thread_local ThreadState thread_state{};

// NCCL calls its own exports, and so comes back through our hooks. Only the outermost one counts.
class HookScope {
 public:
  HookScope() : nested_(std::exchange(thread_state.inside_hook, true)) {}
  HookScope(const HookScope&) = delete;
  HookScope& operator=(const HookScope&) = delete;
  ~HookScope() { thread_state.inside_hook = nested_; }

  bool nested() const { return nested_; }

 private:
  const bool nested_;
};

// Each copy of NCCL has its own groups. This makes the thread's open group that of `copy`.
class GroupOfCopyScope {
 public:
  explicit GroupOfCopyScope(const NcclCopy& copy)
      : parked_(copy.linked() || thread_state.inside_hook ? nullptr
                                                          : &thread_state.parked[copy.slot()]) {
    Swap();
  }
  GroupOfCopyScope(const GroupOfCopyScope&) = delete;
  GroupOfCopyScope& operator=(const GroupOfCopyScope&) = delete;
  ~GroupOfCopyScope() { Swap(); }

 private:
  void Swap() {
    if (parked_ == nullptr) return;
    std::swap(parked_->depth, thread_state.group_depth);
    std::swap(parked_->group, thread_state.group);
  }

  ParkedGroup* const parked_;
};

Group& OpenGroup();
void ForgetOpenGroup();
void ForgetGroupsOfAllCopies();

// The communicator for a call that will take a place in its order, or null.
inline Communicator* CommunicatorFor(Shim& shim, ncclComm_t handle, const Signature& signature) {
  // NCCL drops an empty collective, so ranks need not agree on those. An empty send counts.
  if (signature.count == 0 && !IsPointToPoint(signature.op)) return nullptr;
  Communicator* communicator = shim.registry.Find(handle);
  if (communicator == nullptr) communicator = shim.creations.Find(handle);
  if (communicator != nullptr && communicator->initialising.load(std::memory_order_relaxed)) {
    shim.creations.MakeReady(*communicator);
  }
  return communicator;
}

// Answers a call on a communicator that the watcher has made fail. As in NCCL, its group fails too.
inline ncclResult_t RefuseWithVerdict() {
  if (thread_state.group_depth > 0) thread_state.group_failed = true;
  return kVerdictError;
}

// Journals the open group's calls, just before the outermost GroupEnd is forwarded.
void BeginGroupLaunch(Shim& shim, Group& group);

[[gnu::always_inline]] inline void FinishLaunch(Shim& shim, std::span<const Call> calls,
                                                std::span<const Launch> launches,
                                                ncclResult_t result) {
  for (const Launch& launch : launches) launch.communicator->AfterLaunch(launch, result);
  if (shim.inputs.on()) shim.inputs.Finish(calls, Accepted(result));
  if (Accepted(result)) {
    for (const Call& call : calls) {
      if (call.capture != 0) shim.graphs.Hold(call);
    }
    return;
  }
  for (auto call = calls.rbegin(); call != calls.rend(); ++call) {
    if (call->capture == 0) call->communicator->Retract(*call);
  }
}

template <typename Forward>
ncclResult_t Enqueue(const Signature& signature, ncclComm_t handle, cudaStream_t stream,
                     Forward forward, const void* input = nullptr) {
  const HookScope scope;
  if (scope.nested()) return forward();
  Call call{.signature = signature, .stream = stream, .input = input};
  Launch launch{.stream = stream};
  bool failed = false;
  WithShim([&](Shim& shim) {
    call.communicator = CommunicatorFor(shim, handle, signature);
    failed = call.communicator != nullptr && call.communicator->failed();
    if (call.communicator == nullptr || failed) return;
    call.origin = CurrentOrigin(shim);
    call.capture = shim.graphs.CaptureOf(stream);
    if (thread_state.group_depth > 0 || call.capture != 0) return;
    launch.communicator = call.communicator;
    launch.communicator->Enter(call, launch);
    if (shim.inputs.on()) shim.inputs.Take({&call, 1});
    launch.communicator->BeforeLaunch(launch);
  });
  if (failed) return RefuseWithVerdict();
  const ncclResult_t result = forward();
  if (call.communicator == nullptr) return result;
  WithShim([&](Shim& shim) {
    if (thread_state.group_depth == 0) {
      FinishLaunch(shim, {&call, 1}, {&launch, call.capture == 0 ? 1U : 0U}, result);
    } else if (Accepted(result)) {
      OpenGroup().calls.push_back(call);
    }
  });
  return result;
}

}  // namespace hangsight::shim
