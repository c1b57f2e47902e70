// Messages between the ranks of one communicator.
#pragma once

#include <array>
#include <cstring>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <thread>
#include <vector>

#include "nccl/socket.h"

namespace fakegpu::nccl {

using Bytes = std::vector<char>;
using ByteView = std::span<const char>;

template <typename T>
ByteView ViewOf(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

// Removes a value that Mesh::Send appended to a message.
template <typename T>
T PopTrailer(Bytes& message) {
  Require(message.size() >= sizeof(T), "a message is truncated", ncclInternalError);
  T value;
  std::memcpy(&value, message.data() + message.size() - sizeof(T), sizeof(T));
  message.resize(message.size() - sizeof(T));
  return value;
}

// Independent FIFOs between two ranks. Ranks that make different kinds of call use different
// lanes, and so wait for each other forever.
enum class Lane : uint8_t {
  kSplit,
  kShrink,
  kGrow,
  kSignal,
  kBarrier,
  kCollectiveConnects,
  kSenderConnects,
  kReceiverConnects,
  kCollective,
  kEagerCollective,
  kEagerCollectiveCredit,
  kPointToPoint,
  kPointToPointCredit,
  kCount
};

// One connection per peer, and a thread that moves bytes between sockets and queues.
class Mesh {
 public:
  // `sockets` is indexed by rank, with an empty entry for this one.
  Mesh(std::vector<Descriptor> sockets, Monitor& monitor);
  ~Mesh();

  // Never blocks. Messages to a peer that has gone are dropped.
  void Send(int peer, Lane lane, ByteView payload, ByteView trailer = {});
  // Waits until the operating system has everything that was sent.
  void Flush();

  // With FAKEGPU_PEER_DEATH=error these fail if the message can no longer come.
  std::optional<Bytes> TryReceive(int peer, Lane lane);
  Bytes Receive(int peer, Lane lane);
  std::vector<Bytes> ReceiveFromEach(const std::vector<int>& peers, Lane lane);

  // With FAKEGPU_PEER_DEATH=error this fails instead of returning false.
  bool CheckAlive(int peer);

 private:
  struct Header {
    uint64_t size : 56;
    uint64_t lane : 8;
  };
  struct Link {
    Descriptor socket;
    bool open = false;
    Bytes output;
    size_t written = 0;
    Bytes input;
    std::array<std::deque<Bytes>, static_cast<size_t>(Lane::kCount)> inboxes;
  };

  void Run();
  void Wake() const;
  void Read(Link& link);
  static void Write(Link& link);
  bool CheckAliveLocked(int peer) const;

  Monitor& monitor_;
  std::mutex mutex_;
  std::vector<Link> links_;
  Bytes scratch_ = Bytes(size_t{256} << 10);
  bool stopping_ = false;
  Descriptor wake_;
  std::thread thread_;
};

}  // namespace fakegpu::nccl
