// Calls, lanes and channels, as values that compare.
#pragma once

#include <algorithm>
#include <tuple>

#include "hangsight/journal.h"
#include "hangsight/signature.h"
#include "model/snapshot.pb.h"

namespace hangsight {

// The op that names the lane and channel of all collectives.
inline constexpr Op kCollectives = Op::kAllReduce;

inline Op OpOf(uint32_t number) {
  return static_cast<Op>(std::min(number, static_cast<uint32_t>(kLastOp)));
}

inline journal::State StateOf(uint32_t number) {
  return static_cast<journal::State>(std::min(number, static_cast<uint32_t>(journal::kLastState)));
}

inline Signature SignatureOf(const pb::Call& call) {
  return {.count = call.count(),
          .peer = call.peer(),
          .op = OpOf(call.op()),
          .dtype = static_cast<uint8_t>(call.dtype()),
          .reduction = static_cast<uint8_t>(call.reduction())};
}

inline void SetSignature(pb::Call& call, const Signature& signature) {
  call.set_op(static_cast<uint32_t>(signature.op));
  call.set_count(signature.count);
  call.set_dtype(signature.dtype);
  call.set_reduction(signature.reduction);
  call.set_peer(signature.peer);
}

// An op and a peer, as in pb::Lane.
using LaneKey = std::pair<Op, int32_t>;

inline LaneKey LaneOf(const Signature& call) {
  if (IsPointToPoint(call.op)) return {call.op, call.peer};
  return {IsBarrier(call.op) ? call.op : kCollectives, 0};
}

struct Channel {
  uint64_t communicator = 0;
  Op op = kCollectives;
  int32_t sender = 0;
  int32_t receiver = 0;

  static Channel Of(uint64_t communicator, int32_t member, LaneKey lane) {
    const auto [op, peer] = lane;
    if (op == Op::kSend) return {communicator, Op::kSend, member, peer};
    if (op == Op::kRecv) return {communicator, Op::kSend, peer, member};
    return {communicator, op};
  }
  static Channel Of(const pb::ChannelId& id) {
    return {id.communicator(), OpOf(id.op()), id.sender(), id.receiver()};
  }

  pb::ChannelId Id() const {
    pb::ChannelId id;
    id.set_communicator(communicator);
    id.set_op(static_cast<uint32_t>(op));
    id.set_sender(sender);
    id.set_receiver(receiver);
    return id;
  }

  bool is_pair() const { return op == Op::kSend; }
  // NOLINTNEXTLINE(modernize-use-nullptr): the check misreads the generated comparison.
  auto operator<=>(const Channel&) const = default;
};

// One operation: the calls with one number in one channel.
using Place = std::pair<Channel, uint64_t>;

struct PlaceHash {
  size_t operator()(const Channel& channel) const { return (*this)(Place(channel, 0)); }
  size_t operator()(const Place& place) const {
    const auto& [channel, seq] = place;
    return HashOf(channel.communicator, channel.op, channel.sender, channel.receiver, seq);
  }
};

}  // namespace hangsight
