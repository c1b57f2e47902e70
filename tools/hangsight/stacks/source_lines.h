#pragma once

#include <elfutils/libdw.h>

#include <string>
#include <vector>

#include "stacks/elf_file.h"

namespace hangsight {

struct SourceLine {
  const char* inlined = nullptr;  // The function's name, perhaps mangled, if it was inlined.
  std::string file;
  int line = 0;
};

// The DWARF in a file, which must outlive this.
class SourceLines {
 public:
  explicit SourceLines(const ElfFile& file);
  SourceLines(const SourceLines&) = delete;
  SourceLines& operator=(const SourceLines&) = delete;
  ~SourceLines() { dwarf_end(dwarf_); }

  // Innermost first: one for each inlined function, then one for the function that holds them.
  // Empty if the file does not say.
  std::vector<SourceLine> At(uint64_t address) const;

 private:
  Dwarf* const dwarf_;
};

}  // namespace hangsight
