// What /proc tells of a process or a thread. Nothing here disturbs it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace hangsight::procfs {

// Nothing if it cannot be read, with the reason in errno.
std::optional<std::string> ReadFile(const std::string& path);

std::string ProcessPath(int pid);
std::string ThreadPath(int pid, int thread);

// Oldest first.
std::vector<int> ThreadsOf(int pid);

// With that of the listing itself, which is closed again.
std::vector<int> OwnDescriptors();

struct Stat {
  std::string name;
  char state = '?';
  bool exiting = false;
  uint64_t cpu_ticks = 0;
  int wait_status = 0;

  bool stopped() const { return state == 'T' || state == 't'; }
};

// `path` is that of a process or a thread.
std::optional<Stat> ReadStat(const std::string& path);

// Where a thread that is not running entered the kernel.
struct Blockage {
  int64_t system_call = -1;  // Or -1, for a page fault or a stop.
  uint64_t stack_pointer = 0;
  uint64_t instruction = 0;

  bool operator==(const Blockage&) const = default;
};

// From a thread's `syscall` file. Nothing if it is running.
std::optional<Blockage> ParseBlockage(const std::string& text);

struct Mapping {
  uint64_t start = 0;
  uint64_t end = 0;
  bool executable = false;
};

class Mappings {
 public:
  explicit Mappings(int pid);

  // Null if nothing is mapped there.
  const Mapping* At(uint64_t address) const;

 private:
  std::vector<Mapping> mappings_;  // By address.
};

}  // namespace hangsight::procfs
