// Calls NCCL twice from each of several stacks that look alike, and then waits to be killed.

#include <alloca.h>
#include <nccl.h>
#include <ucontext.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdint>

// Each calls a function. One has a frame pointer but no unwind table, and one a table that is
// wrong.
extern "C" void WithoutTable(void (*)());
extern "C" void WithWrongTable(void (*)(), long garbage);
asm(R"(
.text
WithoutTable:
  push %rbp
  mov %rsp, %rbp
  call *%rdi
  pop %rbp
  ret
WithWrongTable:
  .cfi_startproc
  push %rsi
  call *%rdi
  pop %rsi
  ret
  .cfi_endproc
)");

namespace alike {

ncclComm_t comm = nullptr;
uintptr_t level = 0;
volatile int returns = 0;  // Counting them keeps calls from becoming jumps.

[[gnu::noinline]] void Reduce() {
  ncclAllReduce(nullptr, nullptr, 1, ncclFloat, ncclSum, comm, nullptr);
  returns = returns + 1;
}

// Always calls from the same depth, and leaves in its array what earlier calls left there.
[[gnu::noinline]] void Level() {
  [[maybe_unused]] void* volatile room =
      alloca(reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) - level);
  Reduce();
  returns = returns + 1;
}

template <size_t kBytes, int kNumber>
[[gnu::noinline]] void Way() {
  std::array<char, kBytes> frame;
  asm volatile("" : : "r"(frame.data()), "r"(kNumber));
  Level();
  returns = returns + 1;
}

template <int kNumber>
[[gnu::noinline]] void Untabled() {
  WithoutTable(Reduce);
  returns = returns + kNumber;
}

[[gnu::noinline]] void Misdescribed() {
  WithWrongTable(Reduce, 4242);
  returns = returns + 1;
}

[[gnu::noinline]] void InHandler() {
  static_cast<void>(std::signal(SIGUSR1, [](int) { Reduce(); }));
  static_cast<void>(std::raise(SIGUSR1));
}

[[gnu::noinline]] void OnFiber() {
  static std::array<char, 256 * 1024> stack;
  ucontext_t fiber{}, back{};
  getcontext(&fiber);
  fiber.uc_stack = {.ss_sp = stack.data(), .ss_size = stack.size()};
  fiber.uc_link = &back;
  makecontext(&fiber, Reduce, 0);
  swapcontext(&back, &fiber);
}

}  // namespace alike

int main() {
  using namespace alike;
  ncclCommInitAll(&comm, 1, nullptr);
  level = reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) - 8192;
  constexpr std::array kWays = {Way<1024, 1>, Way<16, 2>,  Way<16, 3>,  InHandler,
                                OnFiber,      Untabled<1>, Untabled<2>, Misdescribed};
  for (volatile size_t turn = 0; turn < 2 * kWays.size();) {
    kWays[turn % kWays.size()]();
    turn = turn + 1;
  }
  pause();
}
