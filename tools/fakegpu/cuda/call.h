// What every driver entry point shares: one lock, errors as exceptions, and checked handles.
#pragma once

#include <cuda.h>

#include <memory>
#include <mutex>
#include <type_traits>
#include <unordered_map>
#include <vector>

#include "common/immortal.h"
#include "cuda/queue.h"

namespace fakegpu::cuda {

struct Failure {
  CUresult code;
};

inline void Require(bool condition, CUresult code = CUDA_ERROR_INVALID_VALUE) {
  if (!condition) throw Failure{code};
}

// The target of an output parameter.
template <typename T>
T& Out(T* pointer) {
  if (!pointer) throw Failure{CUDA_ERROR_INVALID_VALUE};
  return *pointer;
}

// False before cuInit and in a forked child.
bool Initialized();

// Guards all driver state except queues. Tasks never take it through an entry point.
std::mutex& DriverMutex();

// Gives up the driver lock while waiting, so other threads may change anything meanwhile.
void WaitUnlocked(const std::vector<Fence>& fences);

// Runs the body of an entry point, which returns nothing or a CUresult.
template <typename Body>
CUresult Call(Body body) {
  if (!Initialized()) return CUDA_ERROR_NOT_INITIALIZED;
  if (Queue::InsideTask()) return CUDA_ERROR_NOT_PERMITTED;
  std::lock_guard lock(DriverMutex());
  try {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return CUDA_SUCCESS;
    } else {
      return body();
    }
  } catch (const Failure& failure) {
    return failure.code;
  }
}

// The live objects of one kind. A handle is the object's address, so handles do get reused.
template <typename Handle, typename Object>
class Handles {
 public:
  static Handle Add(std::shared_ptr<Object> object) {
    const auto handle = reinterpret_cast<Handle>(object.get());
    Immortal<Map>().emplace(handle, std::move(object));
    return handle;
  }

  static std::shared_ptr<Object> Find(Handle handle) {
    const auto found = Immortal<Map>().find(handle);
    Require(found != Immortal<Map>().end(), CUDA_ERROR_INVALID_HANDLE);
    return found->second;
  }

  static void Remove(Handle handle) {
    Require(Immortal<Map>().erase(handle) == 1, CUDA_ERROR_INVALID_HANDLE);
  }

 private:
  using Map = std::unordered_map<Handle, std::shared_ptr<Object>>;
};

}  // namespace fakegpu::cuda
