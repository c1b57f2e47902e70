// Memory, registrations and user-defined reductions.
#include "common/driver.h"
#include "nccl/group.h"
#include "nccl/reduction.h"

namespace fakegpu::nccl {
namespace {

constexpr int kVersionWithRegistration = 21900;
constexpr int kVersionWithWindows = 22700;
constexpr int kVersionWithSuspend = 22907;

// Handles depend on the communicator's address, so they differ between ranks as NCCL's do.
ncclRedOp_t UnusedReduction(Communicator& comm) {
  constexpr uintptr_t kRange = 1 << 30;
  uintptr_t value = ncclNumOps + reinterpret_cast<uintptr_t>(&comm) / 16 % kRange;
  while (comm.multipliers.contains(static_cast<ncclRedOp_t>(value))) ++value;
  return static_cast<ncclRedOp_t>(value);
}

void Barrier(Communicator& comm) {
  const std::vector<int> others = comm.OtherRanks();
  for (int other : others) comm.mesh->Send(other, Lane::kBarrier, {});
  comm.mesh->ReceiveFromEach(others, Lane::kBarrier);
}

// There is no memory to release or map again, so only the meeting is left.
ncclResult_t SuspendOrResume(ncclComm_t handle) {
  return InGroup([&] {
    RequireVersion(kVersionWithSuspend);
    const CommunicatorPtr comm = FindReady(handle);
    AddJob(comm, [=] { Barrier(*comm); });
  });
}

ncclResult_t RefuseDeviceApi() {
  return Report({ncclInvalidUsage, "fakegpu runs no device code, so it has no device API"});
}

}  // namespace

NCCL_EXPORT(ncclResult_t, ncclMemAlloc, void** pointer, size_t size) {
  return Call([&] {
    RequireVersion(kVersionWithRegistration);
    Out(pointer) = nullptr;
    CurrentDevice();
    if (size > 0) CheckCuda(DRIVER(cuMemAlloc)(reinterpret_cast<CUdeviceptr*>(pointer), size));
  });
}

NCCL_EXPORT(ncclResult_t, ncclMemFree, void* pointer) {
  return Call([&] {
    RequireVersion(kVersionWithRegistration);
    CurrentDevice();
    CheckCuda(DRIVER(cuMemFree)(reinterpret_cast<CUdeviceptr>(pointer)));
  });
}

NCCL_EXPORT(ncclResult_t, ncclCommRegister, ncclComm_t handle, void* /*buffer*/, size_t /*size*/,
            void** registration) {
  return Call([&] {
    RequireVersion(kVersionWithRegistration);
    const CommunicatorPtr comm = Find(handle);
    auto token = std::make_unique<char>();
    Out(registration) = token.get();
    comm->registrations[*registration] = std::move(token);
  });
}

NCCL_EXPORT(ncclResult_t, ncclCommDeregister, ncclComm_t handle, void* registration) {
  return Call([&] {
    RequireVersion(kVersionWithRegistration);
    const bool known = Find(handle)->registrations.erase(registration) == 1;
    Require(known || !registration, "the registration is unknown", ncclInvalidUsage);
  });
}

// A window is a registration that all ranks make together.
NCCL_EXPORT(ncclResult_t, ncclCommWindowRegister, ncclComm_t handle, void* buffer, size_t size,
            ncclWindow_t* window, int /*flags*/) {
  return InGroup([&] {
    RequireVersion(kVersionWithWindows);
    const CommunicatorPtr comm = FindReady(handle);
    Out(window) = nullptr;
    Require(buffer && size > 0, "the window is empty");
    void* registration = nullptr;
    Propagate(ncclCommRegister(handle, buffer, size, &registration));
    comm->windows.insert(static_cast<ncclWindow_t>(registration));
    AddJob(comm, [=] {
      Barrier(*comm);
      *window = static_cast<ncclWindow_t>(registration);
    });
  });
}

NCCL_EXPORT(ncclResult_t, ncclCommWindowDeregister, ncclComm_t handle, ncclWindow_t window) {
  return Call([&] {
    RequireVersion(kVersionWithWindows);
    const bool known = Find(handle)->windows.erase(window) == 1;
    Require(known || !window, "the window is unknown");
    Propagate(ncclCommDeregister(handle, window));
  });
}

NCCL_EXPORT(ncclResult_t, ncclCommSuspend, ncclComm_t handle, int /*flags*/) {
  return SuspendOrResume(handle);
}

NCCL_EXPORT(ncclResult_t, ncclCommResume, ncclComm_t handle) {
  return SuspendOrResume(handle);
}

NCCL_EXPORT(ncclResult_t, ncclRedOpCreatePreMulSum, ncclRedOp_t* op, void* scalar,
            ncclDataType_t type, ncclScalarResidence_t residence, ncclComm_t handle) {
  return Call([&] {
    const CommunicatorPtr comm = FindReady(handle);
    Require(scalar != nullptr, "the scalar is NULL");
    const size_t size = TypeSize(type);
    Multiplier multiplier = {type};
    if (residence == ncclScalarHostImmediate) {
      std::memcpy(multiplier.value.data(), scalar, size);
    } else {
      multiplier.on_device = static_cast<char*>(DRIVER(fakegpuKernelView)(scalar));
    }
    Out(op) = UnusedReduction(*comm);
    comm->multipliers[*op] = multiplier;
  });
}

NCCL_EXPORT(ncclResult_t, ncclRedOpDestroy, ncclRedOp_t op, ncclComm_t handle) {
  return Call([&] {
    Require(Find(handle)->multipliers.erase(op) == 1, "the reduction is built in or unknown");
  });
}

// PyTorch cannot load without these two symbols.
NCCL_EXPORT(ncclResult_t, ncclDevCommCreate, ncclComm_t, const void*, void*) {
  return RefuseDeviceApi();
}

NCCL_EXPORT(ncclResult_t, ncclDevCommDestroy, ncclComm_t, const void*) {
  return RefuseDeviceApi();
}

}  // namespace fakegpu::nccl
