#include "watcher/process_state.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <iterator>
#include <sstream>
#include <vector>

#include "hangsight/setting_values.h"

namespace hangsight {
namespace {

struct Stat {
  char state = '?';
  bool exiting = false;
  int wait_status = 0;
};

std::optional<Stat> ReadStat(int pid) {
  const int fd = open(("/proc/" + std::to_string(pid) + "/stat").c_str(), O_RDONLY | O_CLOEXEC);
  std::array<char, 2048> buffer{};
  const ssize_t size = fd < 0 ? 0 : read(fd, buffer.data(), buffer.size() - 1);
  if (fd >= 0) close(fd);
  const std::string line = buffer.data();
  // The name, in brackets, may hold anything. Fields are numbered as in proc(5).
  if (size <= 0 || line.rfind(')') == std::string::npos) return std::nullopt;
  std::istringstream rest(line.substr(line.rfind(')') + 1));
  const std::vector<std::string> fields(std::istream_iterator<std::string>(rest), {});
  const auto field = [&](size_t number) { return fields[number - 3]; };
  constexpr size_t kState = 3, kFlags = 9, kExitCode = 52;
  constexpr uint64_t kExitingFlag = 4;
  if (fields.size() + 2 < kExitCode) return std::nullopt;
  return Stat{field(kState)[0],
              (ParseInteger<uint64_t>(field(kFlags)).value_or(0) & kExitingFlag) != 0,
              ParseInteger<int>(field(kExitCode)).value_or(0)};
}

// From Linux 6.15 a pidfd keeps the status after the parent has reaped the process.
std::optional<int> ReapedStatus(int pidfd) {
  constexpr uint64_t kExitInfo = 1 << 3;
  struct Info {
    uint64_t mask = kExitInfo;
    uint64_t cgroup = 0;
    std::array<uint32_t, 11> ids{};
    int32_t exit_code = 0;
  } info;
  if (ioctl(pidfd, _IOWR(0xFF, 11, Info), &info) != 0 || (info.mask & kExitInfo) == 0) return {};
  return info.exit_code;
}

bool HasExited(int pidfd) {
  pollfd process{.fd = pidfd, .events = POLLIN};
  return poll(&process, 1, 0) == 1;
}

}  // namespace

std::optional<pb::Departure> DepartureOf(int pid, int pidfd) {
  const auto stat = ReadStat(pid);
  const bool dying = stat && (stat->exiting || stat->state == 'Z');
  if (!dying && !HasExited(pidfd) && (kill(pid, 0) == 0 || errno != ESRCH)) return std::nullopt;
  // Sandboxed kernels show no flags, and zero for every status.
  const std::optional<int> status = stat && stat->exiting ? stat->wait_status : ReapedStatus(pidfd);
  pb::Departure departure;
  if (status && WIFSIGNALED(*status)) departure.set_signal(WTERMSIG(*status));
  if (status && WIFEXITED(*status)) departure.set_exit_status(WEXITSTATUS(*status));
  return departure;
}

bool IsStopped(int pid) {
  const auto stat = ReadStat(pid);
  return stat && (stat->state == 'T' || stat->state == 't');
}

}  // namespace hangsight
