#include <cuda.h>
#include <unistd.h>

#include "ranks.h"

namespace fakegpu::test {
namespace {

void ExpectDevices(const Environment& environment, cudaError_t result, int expected) {
  RunProcess(environment, [&] {
    int count = -1;
    EXPECT_EQ(cudaGetDeviceCount(&count), result);
    EXPECT_EQ(count, expected);
    EXPECT_NE(cudaSetDevice(expected), cudaSuccess);
  });
}

TEST(Device, CountFollowsTheSwitch) {
  ExpectDevices({}, cudaSuccess, 8);
  ExpectDevices({{"FAKEGPU_DEVICES", "3"}}, cudaSuccess, 3);
  ExpectDevices({{"FAKEGPU_DEVICES", "0"}}, cudaErrorNoDevice, 0);
  ExpectDevices({{"FAKEGPU_DEVICES", "many"}}, cudaErrorInvalidValue, 0);
}

TEST(Device, VisibleListEndsAtItsFirstInvalidEntry) {
  ExpectDevices({{"CUDA_VISIBLE_DEVICES", "5,2,9,1"}}, cudaSuccess, 2);
  ExpectDevices({{"CUDA_VISIBLE_DEVICES", ""}}, cudaErrorNoDevice, 0);
}

TEST(Device, MemoryRunsOutAndComesBack) {
  RunProcess({{"FAKEGPU_MEMORY", "1M"}}, [] {
    void* first = nullptr;
    void* second = nullptr;
    EXPECT_OK(cudaMalloc(&first, 768 << 10));
    EXPECT_EQ(cudaMalloc(&second, 512 << 10), cudaErrorMemoryAllocation);
    EXPECT_EQ(cudaGetLastError(), cudaErrorMemoryAllocation);
    EXPECT_OK(cudaGetLastError());
    EXPECT_OK(cudaFree(first));
    EXPECT_OK(cudaMalloc(&second, 1 << 20));
    EXPECT_OK(cudaSetDevice(1));
    EXPECT_OK(cudaMalloc(&first, 1 << 20));
  });
}

TEST(Device, HostCannotReadDeviceMemory) {
  RunProcess({}, [] {
    int ends[2];
    EXPECT_OK(pipe(ends));
    EXPECT_EQ(write(ends[1], OnDevice({1}), 1), -1);
    EXPECT_EQ(errno, EFAULT);
  });
}

TEST(Device, CopyPastAnAllocationIsRefused) {
  RunProcess({}, [] {
    float host[2];
    EXPECT_EQ(cudaMemcpy(host, OnDevice({1}), sizeof host, cudaMemcpyDefault),
              cudaErrorInvalidValue);
  });
}

TEST(Device, DriverNeedsInitAndAContext) {
  RunProcess({}, [] {
    CUevent event = nullptr;
    EXPECT_EQ(cuEventCreate(&event, 0), CUDA_ERROR_NOT_INITIALIZED);
    EXPECT_OK(cuInit(0));
    EXPECT_EQ(cuEventCreate(&event, 0), CUDA_ERROR_INVALID_CONTEXT);
    EXPECT_OK(cudaSetDevice(0));
    EXPECT_OK(cuEventCreate(&event, 0));
    EXPECT_OK(cudaDeviceReset());
    EXPECT_EQ(cuEventQuery(event), CUDA_ERROR_CONTEXT_IS_DESTROYED);
  });
}

TEST(Device, DoesNotSurviveAFork) {
  RunProcess({}, [] {
    EXPECT_OK(cudaSetDevice(0));
    RunProcess({}, [] { EXPECT_EQ(cudaSetDevice(0), cudaErrorInitializationError); });
  });
}

}  // namespace
}  // namespace fakegpu::test
