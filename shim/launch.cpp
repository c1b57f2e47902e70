#include "shim/launch.h"

#include <pthread.h>

#include <algorithm>

namespace hangsight::shim {
namespace {

void FreeGroups(void*) {
  delete std::exchange(thread_state.group, nullptr);
  for (ParkedGroup& parked : thread_state.parked) delete std::exchange(parked.group, nullptr);
}

void Clear(Group* group) {
  if (group == nullptr) return;
  group->calls.clear();
  group->launches.clear();
  group->creations.clear();
}

}  // namespace

Group& OpenGroup() {
  if (thread_state.group == nullptr) {
    static const std::optional<pthread_key_t> key = []() -> std::optional<pthread_key_t> {
      pthread_key_t made{};
      return pthread_key_create(&made, FreeGroups) == 0 ? std::optional(made) : std::nullopt;
    }();
    thread_state.group = new Group;
    if (key) pthread_setspecific(*key, thread_state.group);
  }
  return *thread_state.group;
}

void ForgetOpenGroup() {
  Clear(thread_state.group);
}

void ForgetGroupsOfAllCopies() {
  ForgetOpenGroup();
  for (const ParkedGroup& parked : thread_state.parked) Clear(parked.group);
}

void BeginGroupLaunch(Shim& shim, Group& group) {
  std::vector<Launch>& launches = group.launches;
  for (Call& call : group.calls) {
    if (call.capture != 0) continue;
    auto launch = std::find_if(launches.begin(), launches.end(), [&](const Launch& other) {
      return other.communicator == call.communicator;
    });
    if (launch == launches.end())
      launch = launches.insert(launch, {call.communicator, call.stream});
    if (call.stream != launch->stream) launch->exact = false;
    call.communicator->Enter(call, *launch);
  }
  if (shim.inputs.on()) shim.inputs.Take(group.calls);
  for (Launch& launch : launches) {
    launch.alone = launches.size() == 1;
    // NCCL chooses the order of communicators that share a stream.
    for (const Launch& other : launches) {
      if (&other != &launch && other.stream == launch.stream &&
          other.communicator->marks().device() == launch.communicator->marks().device()) {
        launch.exact = false;
      }
    }
    launch.communicator->BeforeLaunch(launch);
  }
}

}  // namespace hangsight::shim
