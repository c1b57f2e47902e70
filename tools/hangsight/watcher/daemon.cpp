#include "watcher/daemon.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "stacks/procfs.h"
#include "watcher/watcher.h"

namespace hangsight {
namespace {

bool IsListening(int fd) {
  int listening = 0;
  socklen_t size = sizeof listening;
  return getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listening, &size) == 0 && listening != 0;
}

// One that we kept could stop a pipe from ending, or hold a GPU or a lock.
void CloseInheritedDescriptors() {
  for (const int fd : procfs::OwnDescriptors()) {
    if (fd != control::kInheritedSocket) close(fd);
  }
  // Each takes the lowest free number.
  for (int fd = 0; fd < control::kInheritedSocket; ++fd) open("/dev/null", O_RDWR);
}

void ResetSignals() {
  for (int signal = 1; signal < NSIG; ++signal) std::signal(signal, SIG_DFL);
  // Schedulers send these to every process of a job. The ranks may live on, and we leave with them.
  for (const int signal : {SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2, SIGPIPE, SIGXFSZ}) {
    std::signal(signal, SIG_IGN);
  }
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
}

// Otherwise we would compete for the core that the first rank is pinned to.
void ResetScheduling() {
  cpu_set_t all;
  std::memset(&all, 0xFF, sizeof all);
  sched_setaffinity(0, sizeof all, &all);
  const sched_param normal{};
  sched_setscheduler(0, SCHED_OTHER, &normal);
}

// A leader has a socket for every node.
void RaiseDescriptorLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

void RunWatcher(WatcherOptions options) {
  if (!IsListening(control::kInheritedSocket)) return;
  CloseInheritedDescriptors();
  ResetSignals();
  ResetScheduling();
  RaiseDescriptorLimit();
  std::error_code ignored;
  std::filesystem::current_path("/", ignored);

  Loop loop;
  Watcher watcher(loop, std::move(options), ReadSettings(SettingEntries(environ)).settings,
                  control::kInheritedSocket);
  loop.Run();
  // Threads may be stuck on a filesystem or a name server.
  _exit(0);
}

}  // namespace hangsight
