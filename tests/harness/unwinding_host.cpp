// Leaves an NCCL call by `throw` or `exit`, as its argument says, and then goes on.

#include <cuda_runtime_api.h>
#include <nccl.h>
#include <pthread.h>

#include <cstdio>
#include <stdexcept>
#include <string_view>
#include <utility>

namespace {

ncclComm_t comm = nullptr;
void* buffer = nullptr;
std::string_view way;
bool leave = false;

struct Guard {
  ~Guard() { std::puts("unwound"); }
};

ncclResult_t AllReduce() {
  return ncclAllReduce(buffer, buffer, 1, ncclFloat, ncclSum, comm, nullptr);
}

void* Work(void*) {
  const Guard guard;
  try {
    leave = true;
    AllReduce();
  } catch (const std::runtime_error& error) {
    std::puts(error.what());
    std::printf("next call on this thread: %d\n", AllReduce());
  }
  return nullptr;
}

}  // namespace

// Called from within ncclAllReduce, by unwinding_nccl.cpp.
extern "C" [[gnu::visibility("default")]] void OnNcclCall() {
  if (!std::exchange(leave, false)) return;
  if (way == "throw") throw std::runtime_error("caught");
  pthread_exit(nullptr);
}

int main(int, char** arguments) {
  way = arguments[1];
  const int device = 0;
  ncclCommInitAll(&comm, 1, &device);
  cudaMalloc(&buffer, 64);
  AllReduce();
  pthread_t thread{};
  pthread_create(&thread, nullptr, Work, nullptr);
  pthread_join(thread, nullptr);
  std::printf("next call: %d\n", AllReduce());
  std::printf("destroy: %d\n", ncclCommDestroy(comm));
}
