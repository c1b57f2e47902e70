#include "cli/run.h"

#include <spawn.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <iostream>
#include <optional>

#include "cli/library.h"
#include "cli/supervisor.h"
#include "hangsight/settings.h"

namespace hangsight {
namespace {

constexpr std::array kForwarded = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM};

void Append(const char* variable, const std::string& entry) {
  const char* old = std::getenv(variable);
  const std::string list = old != nullptr ? old : "";
  if ((":" + list + ":").find(":" + entry + ":") != std::string::npos) return;
  setenv(variable, (list.empty() ? entry : list + ":" + entry).c_str(), 1);
}

void Preload(const std::filesystem::path& library) {
  if (library.string().find(':') != std::string::npos) {
    throw std::runtime_error("cannot preload " + library.string() + ": its path has a colon");
  }
  // The loader splits LD_PRELOAD at spaces too, but not its search path.
  const bool has_space = library.string().find(' ') != std::string::npos;
  if (has_space) Append("LD_LIBRARY_PATH", library.parent_path());
  Append("LD_PRELOAD", has_space ? library.filename() : library);
}

void Export(const std::map<std::string, std::string>& settings) {
  for (const auto& [name, value] : settings) {
    Settings scratch;
    if (const auto problem = ApplySetting(scratch, name, value)) throw std::runtime_error(*problem);
    setenv(name.c_str(), value.c_str(), 1);
  }
}

// Returns an errno.
int Spawn(std::vector<std::string> command, const sigset_t& mask, pid_t& child) {
  const std::vector<char*> arguments = Pointers(command);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &mask);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  const int error =
      posix_spawnp(&child, arguments[0], nullptr, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  return error;
}

int AwaitExit(Loop& loop, pid_t child, const sigset_t& signals) {
  std::optional<int> status;
  const int fd = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
  const Subscription readable = loop.OnReadable(fd, [&] {
    for (signalfd_siginfo signal{}; read(fd, &signal, sizeof signal) > 0;) {
      // A terminal sends Ctrl-C to the child as well, and a second one often means "now".
      const bool from_keyboard = signal.ssi_code == SI_KERNEL &&
                                 (signal.ssi_signo == SIGINT || signal.ssi_signo == SIGQUIT);
      if (signal.ssi_signo != SIGCHLD && !from_keyboard && !status) {
        kill(child, static_cast<int>(signal.ssi_signo));
      }
    }
    // As a container's first process we also inherit orphans, watchers among them.
    int reaped_status = 0;
    for (pid_t reaped = 0; (reaped = waitpid(-1, &reaped_status, WNOHANG)) > 0;) {
      if (reaped == child) status = reaped_status;
    }
    if (status) loop.Stop();
  });
  loop.Run();
  return *status;
}

int LeaveAs(int status) {
  if (WIFEXITED(status)) return WEXITSTATUS(status);
  const int signal = WTERMSIG(status);
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  std::signal(signal, SIG_DFL);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  raise(signal);
  sigprocmask(SIG_UNBLOCK, &only, nullptr);
  return 128 + signal;
}

}  // namespace

int Run(const RunOptions& options) {
  Export(options.settings);
  Preload(LibraryPath());
  Loop loop;
  Supervisor supervisor(loop);
  setenv("HANGSIGHT_SUPERVISOR", supervisor.socket_name().c_str(), 1);

  // An inherited SIG_IGN would discard the child's status.
  std::signal(SIGCHLD, SIG_DFL);
  sigset_t signals;
  sigset_t original;
  sigemptyset(&signals);
  sigaddset(&signals, SIGCHLD);
  for (const int signal : kForwarded) sigaddset(&signals, signal);
  sigprocmask(SIG_BLOCK, &signals, &original);
  pid_t child = 0;
  if (const int error = Spawn(options.command, original, child); error != 0) {
    std::cerr << "hangsight: cannot run " << Printable(options.command[0]) << ": "
              << std::strerror(error) << "\n";
    return error == ENOENT ? 127 : 126;  // As shells do.
  }
  std::signal(SIGPIPE, SIG_IGN);
  const int status = AwaitExit(loop, child, signals);

  supervisor.Conclude();
  if (!supervisor.attached() && !ReadSettings(SettingEntries(environ)).settings.disabled) {
    std::cerr << "hangsight: no rank attached on this host, so nothing was watched here. The "
                 "program did not use NCCL, or links it statically.\n";
  }
  return supervisor.status() != 0 ? supervisor.status() : LeaveAs(status);
}

}  // namespace hangsight
