#include "watcher/writes.h"

#include <filesystem>
#include <set>
#include <sstream>

#include "stacks/procfs.h"

namespace hangsight {
namespace {

// From a file of lines such as "pos: 12".
uint64_t FigureIn(const std::string& text, const std::string& name) {
  std::istringstream words(text);
  for (std::string word; words >> word;) {
    uint64_t figure = 0;
    if (word == name && words >> figure) return figure;
  }
  return 0;
}

std::vector<int> FamilyOf(int pid) {
  constexpr size_t kMostMembers = 512;
  std::vector<int> family = {pid};
  for (size_t next = 0; next < family.size() && family.size() < kMostMembers; ++next) {
    const int parent = family[next];
    for (const int thread : procfs::ThreadsOf(parent)) {
      const std::string path = procfs::ThreadPath(parent, thread) + "/children";
      std::istringstream children(procfs::ReadFile(path).value_or(""));
      for (int child = 0; children >> child;) family.push_back(child);
    }
  }
  return family;
}

// How far its stdout and stderr have got, where they are files.
uint64_t BytesLogged(const std::string& process) {
  std::set<std::filesystem::path> files;
  uint64_t bytes = 0;
  for (const char* fd : {"1", "2"}) {
    std::error_code ignored;
    if (!files.insert(std::filesystem::read_symlink(process + "/fd/" + fd, ignored)).second) break;
    bytes += FigureIn(procfs::ReadFile(process + "/fdinfo/" + fd).value_or(""), "pos:");
  }
  return bytes;
}

}  // namespace

pb::Writes WritesOf(int pid) {
  pb::Writes writes;
  for (const int member : FamilyOf(pid)) {
    const std::string process = procfs::ProcessPath(member);
    const std::string io = procfs::ReadFile(process + "/io").value_or("");
    writes.set_written(writes.written() + FigureIn(io, "wchar:"));
    writes.set_stored(writes.stored() + FigureIn(io, "write_bytes:"));
    const auto stat = procfs::ReadStat(process);
    if (stat && stat->state == 'D') writes.set_awaiting_disk(true);
  }
  writes.set_logged(BytesLogged(procfs::ProcessPath(pid)));
  return writes;
}

}  // namespace hangsight
