#include "nccl/bootstrap.h"

#include <pthread.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <map>
#include <thread>

#include "common/driver.h"
#include "common/environment.h"

namespace fakegpu::nccl {
namespace {

constexpr uint64_t kFixedMagic = 0x0280028002800280;
constexpr int kVersionWithMagic = 21600;
constexpr int kVersionWithFixedMagic = 22200;
constexpr int kVersionWithZeroedTail = 22300;

// The start of a unique id.
struct RootHandle {
  uint64_t magic;
  Address address;
  uint32_t padding;
};
static_assert(sizeof(RootHandle) == 40);

struct CheckIn {
  ncclUniqueId id;
  int rank;
  int size;
  Member member;
};

struct Greeting {
  uint64_t communicator;
  int rank;
};

uint64_t Random() {
  uint64_t value = 0;
  Require(getrandom(&value, sizeof value, 0) == sizeof value, "no randomness", ncclSystemError);
  return value;
}

// A network namespace counts as a host of its own.
uint64_t HostIdentity() {
  std::string name = TextSetting("NCCL_HOSTID");
  if (name.empty()) {
    char host[256] = {};
    gethostname(host, sizeof host - 1);
    struct stat network = {};
    stat("/proc/thread-self/ns/net", &network);
    name = host + std::to_string(network.st_ino);
  }
  return std::hash<std::string>()(name);
}

void Encode(const RootHandle& handle, ncclUniqueId& id) {
  const int version = GetSettings().version;
  if (version < kVersionWithMagic || version >= kVersionWithZeroedTail) id = {};
  if (version < kVersionWithMagic) {
    std::memcpy(id.internal, &handle.address, sizeof handle.address);
  } else {
    std::memcpy(id.internal, &handle, sizeof handle);
  }
}

RootHandle Decode(const ncclUniqueId& id) {
  RootHandle handle{};
  if (GetSettings().version < kVersionWithMagic) {
    std::memcpy(&handle.address, id.internal, sizeof handle.address);
  } else {
    std::memcpy(&handle, id.internal, sizeof handle);
  }
  const int family = handle.address.any.sa_family;
  Require(family == AF_INET || family == AF_INET6, "the unique id holds no socket address",
          ncclInternalError);
  return handle;
}

// Like NCCL's root, this one just quits on a bad check-in, which leaves the ranks waiting.
void ServeRoot(Listener listener, uint64_t magic) {
  Monitor never_aborted;
  CheckIn first{};
  std::map<int, std::pair<Member, Descriptor>> ranks;
  do {
    Descriptor socket = listener.Accept(never_aborted);
    CheckIn next{};
    if (!ReadAll(socket, &next, sizeof next, never_aborted)) continue;
    if (Decode(next.id).magic != magic) continue;
    if (ranks.empty()) first = next;
    Require(next.size == first.size, "root: the ranks disagree about the communicator's size");
    Require(std::memcmp(&next.id, &first.id, sizeof next.id) == 0,
            "root: the ranks hold different copies of the unique id");
    if (!ranks.try_emplace(next.rank, next.member, std::move(socket)).second) {
      throw Failure{ncclInvalidUsage, "root: rank " + std::to_string(next.rank) + " joined twice"};
    }
  } while (ranks.empty() || std::ssize(ranks) < first.size);

  listener.socket = {};  // Under NCCL_COMM_ID the next communicator needs the port.
  std::vector<Member> members;
  members.reserve(ranks.size());
  for (const auto& [rank, entry] : ranks) members.push_back(entry.first);
  for (const auto& [rank, entry] : ranks) {
    WriteAll(entry.second, members.data(), members.size() * sizeof(Member), never_aborted);
  }
}

Address StartRoot(const RootHandle& handle) {
  Listener listener(handle.address);
  const Address address = listener.address;
  std::thread([listener = std::move(listener), magic = handle.magic]() mutable {
    pthread_setname_np(pthread_self(), "fakegpu-root");
    Call([&] { ServeRoot(std::move(listener), magic); });
  }).detach();
  return address;
}

}  // namespace

Member DescribeSelf(const Listener& listener, CUdevice device) {
  static const uint64_t process = Random();
  Member self = {listener.address, HostIdentity(), process, Random(), 0, GetSettings().version};
  CheckCuda(DRIVER(cuDeviceGetAttribute)(&self.gpu, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, device));
  return self;
}

void StartFixedRoot(const ncclUniqueId& id) {
  if (FixedRootAddress()) StartRoot(Decode(id));
}

std::vector<Member> Rendezvous(const ncclUniqueId& id, int rank, int size, const Member& self,
                               Monitor& monitor) {
  const Descriptor root = Connect(Decode(id).address, monitor);
  const CheckIn check_in = {id, rank, size, self};
  std::vector<Member> members(size);
  if (WriteAll(root, &check_in, sizeof check_in, monitor) &&
      ReadAll(root, members.data(), members.size() * sizeof(Member), monitor)) {
    return members;
  }
  Require(!GetSettings().peer_death_is_error, "the root closed its connection", ncclRemoteError);
  monitor.HangUntilAborted();
}

std::vector<Descriptor> ConnectMembers(const std::vector<Member>& members, int rank,
                                       const Listener& listener, Monitor& monitor) {
  const int size = static_cast<int>(members.size());
  const Greeting own = {members[0].nonce, rank};
  std::vector<Descriptor> sockets(size);
  for (int peer = 0; peer < rank; ++peer) {
    sockets[peer] = Connect(members[peer].address, monitor);
    WriteAll(sockets[peer], &own, sizeof own, monitor);
  }
  for (int missing = size - rank - 1; missing > 0;) {
    Descriptor socket = listener.Accept(monitor);
    Greeting greeting{};
    if (ReadAll(socket, &greeting, sizeof greeting, monitor) &&
        greeting.communicator == own.communicator) {
      sockets.at(greeting.rank) = std::move(socket);
      --missing;
    }
  }
  return sockets;
}

void MakeId(ncclUniqueId& id) {
  const int version = GetSettings().version;
  RootHandle handle = {version < kVersionWithMagic ? 0 : Random(), LocalAddress(), 0};
  if (const auto fixed = FixedRootAddress()) {
    handle.address = *fixed;
    if (version >= kVersionWithFixedMagic) handle.magic = kFixedMagic;
  } else {
    handle.address = StartRoot(handle);
  }
  Encode(handle, id);
}

ncclUniqueId WithoutTail(const ncclUniqueId& id) {
  ncclUniqueId head = {};
  std::memcpy(head.internal, id.internal, sizeof(RootHandle));
  return head;
}

NCCL_EXPORT(ncclResult_t, ncclGetUniqueId, ncclUniqueId* id) {
  return Call([&] { MakeId(Out(id)); });
}

}  // namespace fakegpu::nccl
