// A one-rank job without Python. The tests find its lines by the comments at their ends.

#include <alloca.h>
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

// An array of varying size needs a frame pointer, which the C library does not save.
[[gnu::noinline]] void AwaitData(int size) {
  auto* volatile scratch = static_cast<char*>(alloca(size));
  scratch[0] = 0;
  pause();  // await
  returns = returns + 1;
}

[[gnu::noinline]] void Spin() {
  for (;;) returns = returns + 1;  // spin
}

}  // namespace trainer

int main(int count, char**) {
  const int device = 0;
  ncclCommInitAll(&trainer::comm, 1, &device);
  cudaMalloc(&trainer::buffer, 64);
  trainer::Step(1);                  // first
  trainer::Step(2);                  // second
  if (count > 1) trainer::Spin();    // busy
  trainer::AwaitData(4096 * count);  // last
}
