// The shared memory that one process writes and its watcher reads. It outlives the process.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "hangsight/clock.h"
#include "hangsight/contact.h"
#include "hangsight/published.h"
#include "hangsight/signature.h"

namespace hangsight::journal {

inline constexpr size_t kCommunicators = 4096;
inline constexpr size_t kRecords = 32768;

// These numbers are stored in saved reports.
enum class State : uint8_t {
  kInitialising = 0,
  kReady = 1,
  kInitFailed = 2,
  kDestroying = 3,  // Inside Finalize or Destroy, which wait for outstanding work.
  kDestroyed = 4,
  kAborted = 5,  // Inside or past Abort, Revoke or an aborting Shrink, which cancel it.
};
inline constexpr State kLastState = State::kAborted;

// Reasons why a communicator's counts prove nothing. These bits are stored in saved reports.
enum BlindSpot : uint32_t {
  kCaptured = 1 << 0,        // Calls were captured in a graph, whose replays make no NCCL call.
  kOneSided = 1 << 1,        // One-sided or device-side traffic has no counterpart to match.
  kRepeatedId = 1 << 2,      // The id does not tell this communicator from others.
  kLaunchFailed = 1 << 3,    // A failed launch may have left part of its work behind.
  kMarksFailed = 1 << 4,     // The driver gave an error when asked about the GPU's progress.
  kHistoryOverrun = 1 << 5,  // Set by the reader: records were overwritten unread.
};

struct CommunicatorInfo {
  uint64_t key = 0;     // The same on every member, with no message between them.
  uint32_t serial = 0;  // Counts this process's communicators from 1.
  int32_t rank = -1;
  int32_t size = 0;
  int32_t device = -1;
  int32_t init_result = 0;  // ncclResult_t
  State state = State::kInitialising;
  Instant ready_at{};
  Instant state_since{};
  Contact meeting_point;  // From the stamp in the unique id, if it had one.
  std::array<char, 64> name{};
  std::array<char, 160> init_error{};
};

// What the GPU marks showed, as call indexes. NCCL runs a communicator's launches in order.
struct GpuProgress {
  uint64_t finished = 0;
  uint64_t reached = 0;
  uint64_t pending_first = 0;  // The calls of the oldest launch that was seen unfinished, or zero.
  uint64_t pending_last = 0;
  Instant changed_at{};
  Instant polled_at{};
};

struct alignas(64) Communicator {
  Published<CommunicatorInfo> info;
  std::atomic<uint32_t> blind_spots;
  alignas(64) std::atomic<uint64_t> returned;  // The index of the last call that NCCL accepted.
  std::atomic<uint64_t> marked;                // The index of the last call that has a GPU mark.
  std::array<std::atomic<uint64_t>, kBarrierOps> barriers_returned;
  alignas(64) Published<GpuProgress> gpu;
};

// One call, written before it is forwarded because NCCL may block the host inside it.
struct Record {
  Signature signature;
  Instant time{};
  // Counts a communicator's collectives, sends and receives together. Zero for a barrier, which
  // does not wait its turn on the GPU.
  uint64_t index = 0;
  uint64_t seq = 0;   // Counts collectives, one kind of barrier, or one directed pair's transfers.
  uint64_t hash = 0;  // The sum of HashCall over those, up to and including this one.
  uint64_t stream = 0;
  uint32_t communicator = 0;    // CommunicatorInfo::serial
  uint16_t group_position = 0;  // Its place among the communicator's calls in one group.
  uint8_t retracted = 0;        // NCCL refused the call that an earlier record announced.
};

struct Journal {
  std::atomic<int32_t> launcher_rank;  // -1 if the launcher gave none.
  std::atomic<int32_t> exit_status;    // -1 until the process calls exit.
  std::atomic<uint32_t> communicators_used;
  alignas(64) std::atomic<uint64_t> records_reserved;
  std::array<Communicator, kCommunicators> communicators;
  // Record n lies at n % kRecords, as version n + 1.
  std::array<Published<Record>, kRecords> records;

  void Append(const Record& record) {
    const uint64_t position = records_reserved.fetch_add(1, std::memory_order_relaxed);
    records[position % kRecords].Store(record, position + 1);
  }
};

}  // namespace hangsight::journal
