// The entry points that create communicators.
#include <algorithm>
#include <numeric>

#include "nccl/context_scope.h"
#include "nccl/group.h"

namespace fakegpu::nccl {
namespace {

constexpr int kVersionWithSplit = 21800;
constexpr int kVersionWithScalableInit = 22300;
constexpr int kVersionWithPrivateInitAllGroup = 22500;
constexpr int kVersionWithShrink = 22700;
constexpr int kVersionWithGrow = 22900;

bool IsBlocking(const ncclConfig_t* config, bool inherited) {
  int blocking = inherited;
  if (config) {
    const ncclConfig_t blank = NCCL_CONFIG_INITIALIZER;
    Require(config->magic == blank.magic, "ncclConfig_t lacks NCCL_CONFIG_INITIALIZER");
    blocking = config->blocking == NCCL_CONFIG_UNDEF_INT ? 1 : config->blocking;
    Require(blocking == 0 || blocking == 1, "ncclConfig_t::blocking must be 0 or 1");
  }
  if (GetSettings().blocking_override >= 0) blocking = GetSettings().blocking_override;
  return blocking == 1;
}

void JoinAtRoot(Communicator& comm, const ncclUniqueId& id, int rank, int size) {
  const Listener listener(LocalAddress());
  const Member self = DescribeSelf(listener, comm.device);
  const std::vector<Member> members = Rendezvous(id, rank, size, self, comm.monitor);
  comm.Join(members, rank, ConnectMembers(members, rank, listener, comm.monitor));
}

void AddInit(ncclComm_t* handle, int size, const ncclUniqueId& id, int rank,
             const ncclConfig_t* config) {
  Out(handle) = nullptr;
  int version = 0;
  Propagate(ncclGetVersion(&version));  // Through the public symbol, as NCCL does.
  const auto [device, context] = CurrentDevice();
  if (rank < 0 || rank >= size) {
    throw Failure{ncclInvalidArgument,
                  "invalid rank " + std::to_string(rank) + " of " + std::to_string(size)};
  }
  const auto comm = std::make_shared<Communicator>(device, context, IsBlocking(config, true));
  if (rank == 0) StartFixedRoot(id);
  AddJob(comm, [=] { JoinAtRoot(*comm, id, rank, size); });
  Publish(comm);
  *handle = comm->handle();
}

// The old ranks get the id from the one that made it, whatever their callers pass.
ncclUniqueId ShareGrowId(Communicator& parent) {
  std::optional<ncclUniqueId> id = std::exchange(parent.grow_id, std::nullopt);
  const std::vector<int> others = parent.OtherRanks();
  for (int other : others) parent.mesh->Send(other, Lane::kGrow, id ? ViewOf(*id) : ByteView());
  for (Bytes& message : parent.mesh->ReceiveFromEach(others, Lane::kGrow)) {
    if (!message.empty()) id = PopTrailer<ncclUniqueId>(message);
  }
  if (!id) parent.monitor.HangUntilAborted();
  return *id;
}

void AddGrowth(const CommunicatorPtr& parent, ncclComm_t* handle, int size,
               const ncclConfig_t* config) {
  Out(handle) = nullptr;
  Require(size > parent->size(), "a grown communicator must be larger");
  const auto comm = std::make_shared<Communicator>(parent->device, parent->context,
                                                   IsBlocking(config, parent->blocking));
  AddJob(comm, [=] { JoinAtRoot(*comm, ShareGrowId(*parent), parent->rank, size); });
  Publish(comm);
  *handle = comm->handle();
}

// What the ranks of a parent tell each other when they derive a communicator from it.
struct Candidate {
  int color;
  int key;
  int parent_rank;
  Member member;
};

struct Derivation {
  Lane lane;
  std::vector<int> partners;  // The other ranks of the parent that make the call.
  int color;
  int key;
  bool blocking;
};

// Null for a rank without a colour.
CommunicatorPtr Derive(Communicator& parent, const Derivation& how) {
  const Listener listener(LocalAddress());
  const Candidate self = {how.color, how.key, parent.rank, DescribeSelf(listener, parent.device)};
  for (int partner : how.partners) parent.mesh->Send(partner, how.lane, ViewOf(self));
  std::vector<Candidate> chosen = {self};
  for (Bytes& message : parent.mesh->ReceiveFromEach(how.partners, how.lane)) {
    const auto candidate = PopTrailer<Candidate>(message);
    if (candidate.color == how.color) chosen.push_back(candidate);
  }
  if (how.color == NCCL_SPLIT_NOCOLOR) return nullptr;

  std::sort(chosen.begin(), chosen.end(), [](const Candidate& a, const Candidate& b) {
    return std::tie(a.key, a.parent_rank) < std::tie(b.key, b.parent_rank);
  });
  std::vector<Member> members;
  int rank = 0;
  for (const Candidate& candidate : chosen) {
    if (candidate.parent_rank == parent.rank) rank = static_cast<int>(members.size());
    members.push_back(candidate.member);
  }
  auto child = std::make_shared<Communicator>(parent.device, parent.context, how.blocking);
  child->Join(members, rank, ConnectMembers(members, rank, listener, parent.monitor));
  return child;
}

// The handle stays NULL until the job ends, possibly in another thread.
void AddDerivation(const CommunicatorPtr& parent, ncclComm_t* handle, const Derivation& how) {
  Out(handle) = nullptr;
  AddJob(parent, [=] {
    const CommunicatorPtr child = Derive(*parent, how);
    if (!child) return;
    Publish(child);
    std::atomic_ref(*handle).store(child->handle());
  });
}

// Split and Shrink say ncclSuccess even while a non-blocking parent is still at work.
ncclResult_t HideProgress(ncclResult_t result) {
  return result == ncclInProgress ? ncclSuccess : result;
}

std::vector<int> DeviceList(int count, const int* devices) {
  Require(count >= 0, "the number of devices is negative");
  int installed = 0;
  CheckCuda(DRIVER(cuDeviceGetCount)(&installed));
  std::vector<int> list(count);
  std::iota(list.begin(), list.end(), 0);
  if (devices) list.assign(devices, devices + count);
  for (int device : list) {
    Require(device >= 0 && device < installed, "the list holds an invalid device");
    Require(std::count(list.begin(), list.end(), device) == 1, "the list repeats a device",
            ncclInvalidUsage);
  }
  return list;
}

ncclResult_t InitRank(ncclComm_t* handle, int size, const ncclUniqueId& id, int rank,
                      const ncclConfig_t* config) {
  return InGroup([&] { AddInit(handle, size, id, rank, config); });
}

}  // namespace

NCCL_EXPORT(ncclResult_t, ncclCommInitRank, ncclComm_t* handle, int size, ncclUniqueId id,
            int rank) {
  return InitRank(handle, size, id, rank, nullptr);
}

NCCL_EXPORT(ncclResult_t, ncclCommInitRankConfig, ncclComm_t* handle, int size, ncclUniqueId id,
            int rank, ncclConfig_t* config) {
  return InitRank(handle, size, id, rank, config);
}

// One root is enough here, so only the first id is used.
NCCL_EXPORT(ncclResult_t, ncclCommInitRankScalable, ncclComm_t* handle, int size, int rank,
            int id_count, ncclUniqueId* ids, ncclConfig_t* config) {
  return InGroup([&] {
    RequireVersion(kVersionWithScalableInit);
    Require(id_count > 0 && id_count <= size, "there must be between one id and one per rank");
    AddInit(handle, size, Out(ids), rank, config);
  });
}

NCCL_EXPORT(ncclResult_t, ncclCommInitAll, ncclComm_t* handles, int count, const int* devices) {
  return Call([&] {
    Out(handles);
    ContextScope restore_device(CurrentDevice().second);
    const std::vector<int> list = DeviceList(count, devices);
    ncclUniqueId id = {};
    Propagate(ncclGetUniqueId(&id));
    const bool public_group = GetSettings().version < kVersionWithPrivateInitAllGroup;
    if (public_group) ncclGroupStart();
    const ncclResult_t result = InGroup([&] {
      for (int rank = 0; rank < count; ++rank) {
        CheckCuda(DRIVER(cuCtxSetCurrent)(PrimaryContext(list[rank])));
        AddInit(&handles[rank], count, id, rank, nullptr);
      }
    });
    Propagate(HideProgress(public_group ? ncclGroupEnd() : result));
  });
}

NCCL_EXPORT(ncclResult_t, ncclCommSplit, ncclComm_t handle, int color, int key, ncclComm_t* child,
            ncclConfig_t* config) {
  return HideProgress(InGroup([&] {
    RequireVersion(kVersionWithSplit);
    const CommunicatorPtr parent = FindReady(handle);
    AddDerivation(
        parent, child,
        {Lane::kSplit, parent->OtherRanks(), color, key, IsBlocking(config, parent->blocking)});
  }));
}

NCCL_EXPORT(ncclResult_t, ncclCommShrink, ncclComm_t handle, int* excluded, int excluded_count,
            ncclComm_t* child, ncclConfig_t* config, int flags) {
  return HideProgress(InGroup([&] {
    RequireVersion(kVersionWithShrink);
    const CommunicatorPtr parent = Find(handle);
    if (flags & NCCL_SHRINK_ABORT) {
      parent->monitor.SetAborted(true);
      parent->CancelKernels();
    }
    Require(excluded && excluded_count > 0, "no rank is excluded");
    std::sort(excluded, excluded + excluded_count);
    const auto is_excluded = [&](int rank) {
      return std::binary_search(excluded, excluded + excluded_count, rank);
    };
    parent->RequireReady();
    Require(!is_excluded(parent->rank), "an excluded rank must not call ncclCommShrink");
    std::vector<int> partners = parent->OtherRanks();
    std::erase_if(partners, is_excluded);
    AddDerivation(parent, child,
                  {Lane::kShrink, partners, 0, 0, IsBlocking(config, parent->blocking)});
  }));
}

NCCL_EXPORT(ncclResult_t, ncclCommGetUniqueId, ncclComm_t handle, ncclUniqueId* id) {
  return Call([&] {
    RequireVersion(kVersionWithGrow);
    const CommunicatorPtr comm = FindReady(handle);
    MakeId(Out(id));
    comm->grow_id = *id;
  });
}

NCCL_EXPORT(ncclResult_t, ncclCommGrow, ncclComm_t handle, int size, const ncclUniqueId* id,
            int rank, ncclComm_t* grown, ncclConfig_t* config) {
  return HideProgress(InGroup([&] {
    RequireVersion(kVersionWithGrow);
    if (handle == nullptr) return AddInit(grown, size, WithoutTail(Out(id)), rank, config);
    Require(rank == -1, "the old ranks must pass -1 for their rank");
    AddGrowth(FindReady(handle), grown, size, config);
  }));
}

}  // namespace fakegpu::nccl
