#include "stacks/call_instruction.h"

#include <cstring>
#include <string_view>

namespace hangsight {
namespace {

int32_t DisplacementAt(const void* bytes) {
  int32_t displacement = 0;
  std::memcpy(&displacement, bytes, sizeof displacement);
  return displacement;
}

// A call into another library goes to a stub, which jumps through a pointer.
uint64_t PastStub(uint64_t function, const ProcessMemory& memory) {
  constexpr std::string_view kEndBranch = "\xF3\x0F\x1E\xFA", kBound = "\xF2", kJump = "\xFF\x25";
  std::array<char, 12> bytes{};
  if (!memory.Read(function, bytes.data(), bytes.size())) return function;
  std::string_view code(bytes.data(), bytes.size());
  for (const std::string_view prefix : {kEndBranch, kBound}) {
    if (code.starts_with(prefix)) code.remove_prefix(prefix.size());
  }
  if (!code.starts_with(kJump)) return function;
  code.remove_prefix(kJump.size());
  const uint64_t next = function + (code.data() - bytes.data()) + sizeof(int32_t);
  uint64_t target = 0;
  return memory.Read(next + DisplacementAt(code.data()), &target, sizeof target) ? target
                                                                                 : function;
}

}  // namespace

std::optional<uint64_t> CalleeBefore(uint64_t return_address, const ProcessMemory& memory) {
  constexpr uint8_t kDirectCall = 0xE8, kIndirect = 0xFF, kOperationMask = 0x38, kCall = 0x10;
  std::array<uint8_t, 7> code{};
  if (!memory.Read(return_address - code.size(), code.data(), code.size())) return std::nullopt;
  if (code[2] == kDirectCall) return PastStub(return_address + DisplacementAt(&code[3]), memory);
  for (const size_t length : {2, 3, 4, 6, 7}) {
    const size_t start = code.size() - length;
    if (code[start] == kIndirect && (code[start + 1] & kOperationMask) == kCall) {
      return kUnknownCallee;
    }
  }
  return std::nullopt;
}

}  // namespace hangsight
