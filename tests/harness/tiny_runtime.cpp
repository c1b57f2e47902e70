// Just enough of a CUDA 12 runtime to show that a call reached it.

extern "C" int cudaDeviceSynchronize() {
  return 12;
}
