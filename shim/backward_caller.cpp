#include "shim/backward_caller.h"

#include <pthread.h>

#include <system_error>
#include <utility>

namespace hangsight::shim {
namespace {

constexpr int kMaxThreadsSearched = 256;

// The waiting thread also runs the CPU's share of the graph, with any Python hooks in it.
constexpr int kAttempts = 3;

[[gnu::tls_model("initial-exec")]] constinit thread_local BackwardCaller* own = nullptr;

pthread_key_t MakeKey() {
  pthread_key_t key{};
  if (const int error = pthread_key_create(&key, [](void*) { delete std::exchange(own, {}); })) {
    throw std::system_error(error, std::generic_category(), "cannot make a thread-local key");
  }
  return key;
}

}  // namespace

bool BackwardCaller::EntersEngine(const python::RawFrame& frame) {
  const std::string function = reader().FunctionOf(frame);
  // Older versions of PyTorch call the engine from these two directly.
  return function == "_engine_run_backward" ||
         ((function == "backward" || function == "grad") &&
          reader().FileOf(frame).ends_with("torch/autograd/__init__.py"));
}

// Oldest first, because an autograd thread can be in a nested backward() itself.
bool BackwardCaller::Search() {
  const auto threads = reader();
  uintptr_t thread = oldest_thread_;
  for (int i = 0; i < kMaxThreadsSearched && thread != 0;
       ++i, thread = threads.NewerThread(thread)) {
    if (thread == python_.OwnThread()) continue;
    const bool whole = threads.Walk(thread, [this](const python::RawFrame& frame) {
      if (!frames_.empty() || EntersEngine(frame)) frames_.push_back(frame);
    });
    if (whole && !frames_.empty()) return true;
    frames_.clear();
  }
  return false;
}

const std::vector<python::RawFrame>& BackwardCaller::Find() {
  frames_.clear();
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    if (attempt > 0 || oldest_thread_ == 0) oldest_thread_ = python_.OldestThread();
    memory_.Refresh();
    if (Search()) break;
  }
  return frames_;
}

BackwardCaller& OwnBackwardCaller(const PythonRuntime& python) {
  if (own == nullptr) {
    static const pthread_key_t key = MakeKey();
    own = new BackwardCaller(python);
    pthread_setspecific(key, own);
  }
  return *own;
}

void ForgetBackwardCaller() {
  own = nullptr;
}

}  // namespace hangsight::shim
