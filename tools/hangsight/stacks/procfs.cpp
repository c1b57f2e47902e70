#include "stacks/procfs.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <iterator>
#include <sstream>

#include "hangsight/setting_values.h"

namespace hangsight::procfs {
namespace {

std::vector<std::string> WordsOf(const std::string& text) {
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

std::vector<int> NumbersIn(const std::string& directory) {
  std::vector<int> numbers;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(directory, error), end; !error && entry != end;
       entry.increment(error)) {
    if (const auto number = ParseInteger<int>(entry->path().filename().string())) {
      numbers.push_back(*number);
    }
  }
  return numbers;
}

}  // namespace

std::optional<std::string> ReadFile(const std::string& path) {
  const int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (fd < 0) return std::nullopt;
  std::string text;
  std::array<char, 4096> buffer{};
  ssize_t size = 0;
  while ((size = read(fd, buffer.data(), buffer.size())) > 0) text.append(buffer.data(), size);
  const int error = errno;
  close(fd);
  errno = error;
  return size == 0 ? std::optional(std::move(text)) : std::nullopt;
}

std::string ProcessPath(int pid) {
  return "/proc/" + std::to_string(pid);
}

std::string ThreadPath(int pid, int thread) {
  return ProcessPath(pid) + "/task/" + std::to_string(thread);
}

std::vector<int> ThreadsOf(int pid) {
  return NumbersIn(ProcessPath(pid) + "/task");
}

std::vector<int> OwnDescriptors() {
  return NumbersIn("/proc/self/fd");
}

std::optional<Stat> ReadStat(const std::string& path) {
  const std::string line = ReadFile(path + "/stat").value_or("");
  // The name, in brackets, may hold anything. Fields are numbered as in proc(5).
  const size_t name_start = line.find('(') + 1, name_end = line.rfind(')');
  if (name_end == std::string::npos) return std::nullopt;
  const std::vector<std::string> fields = WordsOf(line.substr(name_end + 1));
  constexpr size_t kState = 3, kFlags = 9, kUserTime = 14, kSystemTime = 15, kExitCode = 52;
  constexpr uint64_t kExitingFlag = 4;
  if (fields.size() + 2 < kExitCode) return std::nullopt;
  const auto number = [&](size_t field) {
    return ParseInteger<uint64_t>(fields[field - kState]).value_or(0);
  };
  return Stat{.name = line.substr(name_start, name_end - name_start),
              .state = fields[0][0],
              .exiting = (number(kFlags) & kExitingFlag) != 0,
              .cpu_ticks = number(kUserTime) + number(kSystemTime),
              .wait_status = static_cast<int>(number(kExitCode))};
}

std::optional<Blockage> ParseBlockage(const std::string& text) {
  const std::vector<std::string> words = WordsOf(text);
  if (words.size() < 3) return std::nullopt;
  return Blockage{.system_call = std::strtoll(words[0].c_str(), nullptr, 10),
                  .stack_pointer = std::strtoull(words[words.size() - 2].c_str(), nullptr, 16),
                  .instruction = std::strtoull(words.back().c_str(), nullptr, 16)};
}

Mappings::Mappings(int pid) {
  std::istringstream lines(ReadFile(ProcessPath(pid) + "/maps").value_or(""));
  for (std::string line; std::getline(lines, line);) {
    Mapping mapping;
    char dash = 0;
    std::string rights;
    if (std::istringstream(line) >> std::hex >> mapping.start >> dash >> mapping.end >> rights) {
      mapping.executable = rights.find('x') != std::string::npos;
      mappings_.push_back(mapping);
    }
  }
}

const Mapping* Mappings::At(uint64_t address) const {
  const auto found = std::partition_point(mappings_.begin(), mappings_.end(),
                                          [&](const Mapping& each) { return each.end <= address; });
  return found != mappings_.end() && found->start <= address ? &*found : nullptr;
}

}  // namespace hangsight::procfs
