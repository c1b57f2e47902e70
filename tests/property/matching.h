// When NCCL can complete one rank's part of an operation.
#pragma once

#include <deque>
#include <functional>
#include <map>

#include "property/program.h"

namespace hangsight::sim {

struct Work;
struct Operation;

// One rank's operations that NCCL pairs, in order, with those of other ranks.
struct Queue {
  int rank = 0;
  std::vector<Operation*> operations;
  std::vector<Operation*> waiting;  // To be looked at again when one of these starts.
};

struct Operation {
  int rank = 0;
  int communicator = 0;
  Signature signature;
  bool handshake = false;  // It only makes the connection that such a call needs.
  size_t position = 0;     // In its queue.
  Work* work = nullptr;
  bool started = false;
  bool cancelled = false;
  bool complete = false;
};

// Another rank's operation, made or not, without which one cannot complete.
struct Need {
  Queue* queue = nullptr;
  size_t position = 0;
  bool must_agree = true;

  Operation* operation() const {
    return position < queue->operations.size() ? queue->operations[position] : nullptr;
  }
};

class Matching {
 public:
  Matching(const Program& program, std::function<void(Operation&)> on_complete)
      : program_(program), on_complete_(std::move(on_complete)) {}

  // The host has made the call.
  Operation& Add(Operation operation);
  // Its GPU has reached it, or for a call that blocks, its host.
  void Start(Operation& operation);

  // Whether such a call would have to connect first.
  bool NeedsHandshake(int rank, int communicator, const Signature& signature);

  // The operations that it is paired with. A small transfer does not need them all.
  std::vector<Need> Counterparts(const Operation& operation);

  // Whether two ranks have made calls that are paired and differ.
  bool AnyMismatch();

  std::deque<Operation>& operations() { return operations_; }

 private:
  Queue& QueueOf(int rank, int communicator, Op op, int peer, bool handshake);
  Queue& QueueOf(const Operation& operation);
  std::vector<Need> Needs(const Operation& operation);
  void TryToComplete(Operation& operation);

  const Program& program_;
  const std::function<void(Operation&)> on_complete_;
  std::deque<Operation> operations_;
  // By communicator and kind of queue, and then by rank.
  std::map<std::tuple<int, Op, int, bool>, std::vector<Queue>> queues_;
};

}  // namespace hangsight::sim
