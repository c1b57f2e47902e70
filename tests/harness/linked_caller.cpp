// Makes a linked call, from a library small enough to be mapped where a tiny NCCL was.

extern "C" int ncclCommDestroy(void*);

// The sum keeps this from being a tail call.
extern "C" int one_plus_destroy() {
  return 1 + ncclCommDestroy(nullptr);
}
