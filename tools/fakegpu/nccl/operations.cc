// The entry points that put work in a stream.
#include "common/driver.h"
#include "nccl/group.h"
#include "nccl/reduction.h"

#if NCCL_VERSION_CODE < 23100
// How it begins.
struct ncclCollConfig_t {
  size_t size;
  unsigned int magic;
};
#endif

namespace fakegpu::nccl {
namespace {

constexpr int kVersionThatDropsEmptyCollectives = 22000;
constexpr int kVersionWithFp8 = 22400;
constexpr int kVersionWithAlltoAll = 22803;
constexpr int kVersionWithConfig = 23100;
constexpr unsigned kConfigMagic = 0xcafebeef;

struct Arguments {
  const void* input;
  void* output;
  size_t count;
  ncclDataType_t type;
  int root;  // Or the peer.
  ncclComm_t comm;
  cudaStream_t stream;
  ncclRedOp_t op = ncclSum;

  size_t bytes() const { return count * TypeSize(type); }
};

enum class Exchange { kSend, kReceive, kAlltoAll, kGather, kScatter };

char* KernelView(const void* address) {
  return static_cast<char*>(DRIVER(fakegpuKernelView)(address));
}

void CheckArguments(Communicator& comm, const Arguments& arguments) {
  Require(!comm.revoked, "the communicator was revoked", ncclInvalidUsage);
  comm.RequireReady();
  Require(!comm.finalized, "the communicator was finalized", ncclInvalidUsage);
  if (arguments.root < 0 || arguments.root >= comm.size()) {
    throw Failure{ncclInvalidArgument, "invalid root or peer " + std::to_string(arguments.root) +
                                           " among " + std::to_string(comm.size()) + " ranks"};
  }
  TypeSize(arguments.type);
  Require(arguments.type < ncclFloat8e4m3 || GetSettings().version >= kVersionWithFp8,
          "invalid datatype: FP8 is newer than FAKEGPU_NCCL_VERSION");
  const bool built_in = static_cast<unsigned>(arguments.op) < ncclNumOps;
  Require(built_in || comm.multipliers.contains(arguments.op),
          "the reduction is unknown to this communicator");
}

// A GPU would fault on a null buffer. Refusing the call is the nearest safe behaviour.
void CheckBuffer(const void* buffer, bool used) {
  Require(buffer || !used, "a buffer is NULL");
}

Collective MakeCollective(const Communicator& comm, Pattern pattern, const Arguments& arguments) {
  const bool is_root = comm.rank == arguments.root;
  const bool empty = arguments.count == 0;
  CheckBuffer(arguments.input, !empty && (is_root || pattern != Pattern::kBroadcast));
  CheckBuffer(arguments.output, !empty && (is_root || pattern != Pattern::kReduce));
  Collective collective = {{pattern, arguments.bytes(), arguments.root},
                           KernelView(arguments.input),
                           KernelView(arguments.output)};
  if (pattern == Pattern::kAllGather || pattern == Pattern::kBroadcast) return collective;
  collective.signature.type = arguments.type;
  if (const auto custom = comm.multipliers.find(arguments.op); custom != comm.multipliers.end()) {
    Require(custom->second.type == arguments.type, "the reduction is for another datatype");
    collective.multiplier = custom->second;
  } else {
    collective.signature.op = arguments.op;
  }
  return collective;
}

// With one rank there is nothing to wait for, so NCCL launches at once, even inside a group.
void AddCollective(const CommunicatorPtr& comm, Pattern pattern, const Arguments& arguments) {
  const Collective collective = MakeCollective(*comm, pattern, arguments);
  Plan immediate = {comm};
  Plan& plan = comm->size() == 1 ? immediate : PlanFor(comm);
  plan.AddStream(arguments.stream);
  plan.work.collectives.push_back(collective);
  if (comm->size() == 1) Launch(std::move(immediate));
}

ncclResult_t Enqueue(Pattern pattern, const Arguments& arguments) {
  return InGroupOn(arguments.comm, [&](const CommunicatorPtr& comm) {
    CheckArguments(*comm, arguments);
    if (arguments.count == 0 && GetSettings().version >= kVersionThatDropsEmptyCollectives) return;
    AddCollective(comm, pattern, arguments);
  });
}

void AddTransfers(Plan& plan, Exchange exchange, const Arguments& arguments) {
  const auto add = [&](bool sending, int peer, int block) {
    const void* buffer = sending ? arguments.input : arguments.output;
    CheckBuffer(buffer, arguments.count > 0);
    plan.work.transfers.push_back(
        {sending, peer, KernelView(buffer) + block * arguments.bytes(), arguments.bytes()});
  };
  const bool is_root = plan.comm->rank == arguments.root;
  const bool sends_to_all =
      exchange == Exchange::kAlltoAll || (exchange == Exchange::kScatter && is_root);
  const bool receives_from_all =
      exchange == Exchange::kAlltoAll || (exchange == Exchange::kGather && is_root);
  if (exchange == Exchange::kSend || exchange == Exchange::kGather) add(true, arguments.root, 0);
  if (exchange == Exchange::kReceive || exchange == Exchange::kScatter) {
    add(false, arguments.root, 0);
  }
  for (int peer = 0; (sends_to_all || receives_from_all) && peer < plan.comm->size(); ++peer) {
    if (sends_to_all) add(true, peer, peer);
    if (receives_from_all) add(false, peer, peer);
  }
}

// AlltoAll, Gather and Scatter share their queues with Send and Recv, as they do in NCCL.
ncclResult_t Enqueue(Exchange exchange, const Arguments& arguments) {
  return InGroupOn(arguments.comm, [&](const CommunicatorPtr& comm) {
    CheckArguments(*comm, arguments);
    if (exchange != Exchange::kSend && exchange != Exchange::kReceive) {
      RequireVersion(kVersionWithAlltoAll);
      if (arguments.count == 0) return;
      if (comm->size() == 1) return AddCollective(comm, Pattern::kAllGather, arguments);
    }
    Plan& plan = PlanFor(comm);
    plan.AddStream(arguments.stream);
    AddTransfers(plan, exchange, arguments);
  });
}

// The configuration only tunes performance, so it is checked and then ignored.
template <typename Kind>
ncclResult_t Enqueue(Kind kind, const Arguments& arguments, const ncclCollConfig_t* config) {
  const ncclResult_t checked = InGroup([&] {
    RequireVersion(kVersionWithConfig);
    Require(!config || config->magic == kConfigMagic,
            "ncclCollConfig_t lacks NCCL_COLLCONFIG_INITIALIZER");
  });
  return checked == ncclSuccess ? Enqueue(kind, arguments) : checked;
}

#define CONFIG_VARIANT(name, kind, root, op, ...)                                        \
  NCCL_EXPORT(ncclResult_t, name##Config, __VA_ARGS__, const ncclCollConfig_t* config) { \
    return Enqueue(kind, {input, output, count, type, root, comm, stream, op}, config);  \
  }

}  // namespace

// Defines a collective and its Config variant from the parameters between `type` and `comm`.
#define COLLECTIVE(name, kind, root, op, ...)                                        \
  BOTH_VARIANTS(name, kind, root, op, const void* input, void* output, size_t count, \
                ncclDataType_t type __VA_OPT__(, ) __VA_ARGS__, ncclComm_t comm,     \
                cudaStream_t stream)
#define BOTH_VARIANTS(name, kind, root, op, ...)                                \
  CONFIG_VARIANT(name, kind, root, op, __VA_ARGS__)                             \
  NCCL_EXPORT(ncclResult_t, name, __VA_ARGS__) {                                \
    return Enqueue(kind, {input, output, count, type, root, comm, stream, op}); \
  }

COLLECTIVE(ncclAllReduce, Pattern::kAllReduce, 0, op, ncclRedOp_t op)
COLLECTIVE(ncclReduce, Pattern::kReduce, root, op, ncclRedOp_t op, int root)
COLLECTIVE(ncclReduceScatter, Pattern::kReduceScatter, 0, op, ncclRedOp_t op)
COLLECTIVE(ncclAllGather, Pattern::kAllGather, 0, ncclSum)
COLLECTIVE(ncclBroadcast, Pattern::kBroadcast, root, ncclSum, int root)
COLLECTIVE(ncclAlltoAll, Exchange::kAlltoAll, 0, ncclSum)
COLLECTIVE(ncclGather, Exchange::kGather, root, ncclSum, int root)
COLLECTIVE(ncclScatter, Exchange::kScatter, root, ncclSum, int root)

NCCL_EXPORT(ncclResult_t, ncclBcast, void* buffer, size_t count, ncclDataType_t type, int root,
            ncclComm_t comm, cudaStream_t stream) {
  return ncclBroadcast(buffer, buffer, count, type, root, comm, stream);
}

NCCL_EXPORT(ncclResult_t, ncclSend, const void* input, size_t count, ncclDataType_t type, int peer,
            ncclComm_t comm, cudaStream_t stream) {
  return Enqueue(Exchange::kSend, {input, nullptr, count, type, peer, comm, stream});
}

NCCL_EXPORT(ncclResult_t, ncclRecv, void* output, size_t count, ncclDataType_t type, int peer,
            ncclComm_t comm, cudaStream_t stream) {
  return Enqueue(Exchange::kReceive, {nullptr, output, count, type, peer, comm, stream});
}

}  // namespace fakegpu::nccl
