// Just enough of an NCCL to show which copy a call reaches: each answers with its `mark`.

#include <cstdio>
#include <cstdlib>
#include <thread>

namespace {

int mark = 0;

[[gnu::constructor]] void Start() {
  if (std::getenv("TINY_NCCL_TALKS") != nullptr) std::fputs("nccl constructed\n", stderr);
}

}  // namespace

extern "C" {

void set_mark(int value) {
  mark = value;
}

int ncclGetVersion(int*) {
  return mark;
}

int ncclCommDestroy(void*) {
  return mark;
}

// These two call the library's own export, as NCCL does.
int ncclCommFinalize(void* comm) {
  return ncclCommDestroy(comm);
}

int ncclCommAbort(void* comm) {
  int result = 0;
  std::thread([&] { result = ncclCommDestroy(comm); }).join();
  return result;
}

}  // extern "C"
