// A one-rank job without Python. The tests find its lines by the comments at their ends.

#include <cuda_runtime_api.h>
#include <nccl.h>
#include <unistd.h>

namespace trainer {

ncclComm_t comm = nullptr;
void* buffer = nullptr;
volatile int returns = 0;  // Counting them keeps calls from becoming jumps.

[[gnu::always_inline]] inline void Reduce(size_t count) {
  ncclAllReduce(buffer, buffer, count, ncclFloat, ncclSum, comm, nullptr);  // reduce
  returns = returns + 1;
}

[[gnu::noinline]] void Step(size_t count) {
  Reduce(count);  // step
}

[[gnu::noinline]] void AwaitData() {
  pause();  // await
  returns = returns + 1;
}

}  // namespace trainer

int main() {
  const int device = 0;
  ncclCommInitAll(&trainer::comm, 1, &device);
  cudaMalloc(&trainer::buffer, 64);
  trainer::Step(1);      // first
  trainer::Step(2);      // second
  trainer::AwaitData();  // last
}
