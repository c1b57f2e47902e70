#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>

namespace hangsight {

// Another process's memory, through the /proc/self/mem that it opened for us. The kernel checks
// rights when that is opened, so this needs none, and works while the process is stopped.
class ProcessMemory {
 public:
  // Takes `fd` over.
  explicit ProcessMemory(int fd) : fd_(fd) {}
  ProcessMemory(const ProcessMemory&) = delete;
  ProcessMemory& operator=(const ProcessMemory&) = delete;
  ~ProcessMemory();

  bool Read(uintptr_t address, void* to, size_t size) const;

 private:
  const int fd_;
};

// Reads each page once, so that neighbouring fields are from the same moment.
class PageCache {
 public:
  explicit PageCache(const ProcessMemory& memory) : memory_(memory) {}

  bool Read(uintptr_t address, void* to, size_t size);

 private:
  static constexpr size_t kPageBytes = 4096;

  const ProcessMemory& memory_;
  std::map<uintptr_t, std::array<char, kPageBytes>> pages_;
};

}  // namespace hangsight
