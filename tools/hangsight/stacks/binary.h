#pragma once

#include <map>
#include <memory>
#include <string>

#include "stacks/frames.h"

namespace hangsight {

class ElfFile;
class SourceLines;

// An executable or a library of the job's, as it is on disk. Any call may wait for a filesystem.
class Binary {
 public:
  // A file with another build id has replaced the one that was loaded, and is not read. Any id
  // will do if `build_id` is empty.
  Binary(std::string path, const std::string& build_id);
  ~Binary();

  // Innermost first: at least one, and more where functions were inlined.
  const Frames& FramesAt(uint64_t address);

 private:
  Frames LookUp(uint64_t address);

  const std::string path_;
  const bool installed_;
  std::unique_ptr<ElfFile> file_;
  std::unique_ptr<ElfFile> debug_file_;
  std::unique_ptr<SourceLines> lines_;
  std::map<uint64_t, Frames> frames_;
};

}  // namespace hangsight
