#include "stacks/binary.h"

#include <cxxabi.h>

#include <cstdlib>
#include <filesystem>

#include "stacks/elf_file.h"
#include "stacks/source_lines.h"

namespace hangsight {
namespace {

constexpr size_t kMaxNameBytes = 512;

// Without the parameters, which can be pages long, and what the compiler and linker append.
std::string ReadableName(const char* symbol) {
  std::string name = symbol != nullptr ? symbol : "";
  name = name.substr(0, name.find_first_of(".@"));
  char* demangled = name.starts_with("_Z")
                        ? abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr)
                        : nullptr;
  if (demangled == nullptr) return name.substr(0, kMaxNameBytes);
  name = demangled;
  std::free(demangled);
  int depth = 0;
  for (size_t i = name.rfind(')') + 1; i-- > 0;) {
    depth += name[i] == ')' ? 1 : name[i] == '(' ? -1 : 0;
    if (depth == 0) return name.substr(0, std::min(i, kMaxNameBytes));
  }
  return name.substr(0, kMaxNameBytes);
}

bool IsCondaLibrary(const std::filesystem::path& path) {
  const std::filesystem::path directory = path.lexically_normal().parent_path();
  std::error_code ignored;
  return directory.filename() == "lib" && exists(directory.parent_path() / "conda-meta", ignored);
}

}  // namespace

Binary::Binary(std::string path, const std::string& build_id)
    : path_(std::move(path)),
      installed_(IsInstalledBinary(path_) || IsCondaLibrary(path_)),
      file_(ElfFile::Open(path_)) {
  if (file_ != nullptr && !build_id.empty() && file_->BuildId() != build_id) file_ = nullptr;
  if (file_ == nullptr) return;
  debug_file_ = file_->OpenDebugFile();
  // Nobody looks for a bug at a line of libc or PyTorch, and reading theirs can take seconds.
  if (!installed_) lines_ = std::make_unique<SourceLines>(debug_file_ ? *debug_file_ : *file_);
}

Binary::~Binary() = default;

const Frames& Binary::FramesAt(uint64_t address) {
  const auto known = frames_.find(address);
  return known != frames_.end() ? known->second : frames_[address] = LookUp(address);
}

Frames Binary::LookUp(uint64_t address) {
  const char* function = file_ != nullptr ? file_->FunctionAt(address) : nullptr;
  if (function == nullptr && debug_file_ != nullptr) function = debug_file_->FunctionAt(address);
  std::vector<SourceLine> lines;
  if (lines_ != nullptr) lines = lines_->At(address);
  if (lines.empty()) lines.emplace_back();
  Frames frames;
  for (const SourceLine& line : lines) {
    pb::Frame& frame = *frames.Add() = UnnamedFrame(path_, address);
    frame.set_function(ReadableName(line.inlined != nullptr ? line.inlined : function));
    frame.set_file(line.file);
    frame.set_line(line.line);
    // The linker puts the C runtime's entry point into every executable.
    frame.set_framework(installed_ || IsInstalledHeader(line.file) || frame.function() == "_start");
  }
  return frames;
}

}  // namespace hangsight
