// Just enough of an NCCL to show which copy a call reaches: each answers with its `mark`.

#include <thread>

namespace {

int mark = 0;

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
