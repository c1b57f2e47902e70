// The fuzzers' inputs. They have the encoding of Protocol Buffers, as do the messages and reports
// in them, so that one mutator can change a field at any depth and leave the rest readable.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace hangsight::fuzz {

struct Step {
  enum Action : uint32_t {
    // For a watcher. `party` is a link or a process.
    kTick = 1,  // After `number` milliseconds.
    kMessage,
    kClose,   // Refused if `number` is odd.
    kPacket,  // On the control socket. `number` has Attachments.
    kHangUp,
    kWrite,   // To the journal, at the offset `number`.
    kDepart,  // By the signal `number`, if any.
    // For a link. Unless `number` is zero, it says which bit is flipped on the way.
    kGreet,
    kSeal,
    kRaw,
  };
  enum Attachments : uint64_t { kJournal = 1, kEmptyFile = 2, kPidfd = 4 };

  Action action = kTick;
  uint64_t party = 0;
  uint64_t number = 0;
  std::string bytes;
};

using Script = std::vector<Step>;

std::string EncodeScript(const Script& script);

// Leaves out what it cannot read.
Script DecodeScript(std::string_view bytes);

// Escapes, a forged line, a change of direction, and bytes that are not UTF-8.
inline constexpr std::string_view kHostileName =
    "\x1b[2J\nforged\r\xc2\x9b\x7f\xe2\x80\xae\xe2\x80\xac\xff\xe2\x80/../\xc3\xa9";

// Only the fuzzer's mutator may call this.
void Mutate(std::string& input, unsigned seed);

}  // namespace hangsight::fuzz
