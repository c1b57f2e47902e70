#include <fcntl.h>
#include <spawn.h>
#include <spdlog/fmt/fmt.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <sstream>

#include "cli/check.h"
#include "cli/linkage.h"
#include "hangsight/python_layout.h"
#include "hangsight/text.h"

namespace hangsight {
namespace {

// It imports no framework: that can take a minute, and needs a GPU.
constexpr const char* kDescribePython = R"(
import sys
sys.path.pop(0)
import glob, importlib.util, os, sysconfig
odd = sysconfig.get_config_var("Py_GIL_DISABLED") or hasattr(sys, "gettotalrefcount")
print(-1 if odd or sys.implementation.name != "cpython" else sys.version_info.minor)
print(sys.version.split()[0])
for package, pattern in [
    ("torch", "lib/libtorch_cuda.so"),
    ("horovod", "*/mpi_lib*.so"),
    ("jax_plugins", "xla_cuda*/*.so"),
    ("cupy_backends", "cuda/libs/nccl*.so"),
]:
    spec = importlib.util.find_spec(package)
    for directory in spec and spec.submodule_search_locations or []:
        for path in glob.glob(os.path.join(glob.escape(directory), pattern)):
            print(path)
)";

using Lines = std::vector<std::string>;

std::string ReadAndClose(int fd) {
  std::string text;
  std::array<char, 4096> block{};
  for (ssize_t size = 0; (size = read(fd, block.data(), block.size())) > 0;) {
    text.append(block.data(), size);
  }
  close(fd);
  return text;
}

// Empty if the command fails.
Lines OutputOf(std::vector<std::string> command) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return {};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  // Its complaints quote names from the program.
  const int complaints = memfd_create("complaints", MFD_CLOEXEC);
  posix_spawn_file_actions_adddup2(&actions, complaints, STDERR_FILENO);
  pid_t child = 0;
  const int error =
      posix_spawn(&child, command[0].c_str(), &actions, nullptr, Pointers(command).data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  const std::string output = ReadAndClose(ends[0]);
  int status = 0;
  const bool failed = error != 0 || waitpid(child, &status, 0) < 0 || status != 0;
  lseek(complaints, 0, SEEK_SET);
  fmt::print(stderr, "{}", PrintableLines(ReadAndClose(complaints)));
  if (failed) return {};
  Lines lines;
  std::istringstream stream(output);
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

std::string Locate(const std::string& name) {
  const auto is_file = [](const std::string& path) {
    std::error_code ignored;
    return std::filesystem::is_regular_file(path, ignored);
  };
  const char* search = name.find('/') == std::string::npos ? std::getenv("PATH") : nullptr;
  std::istringstream directories(search != nullptr ? search : "");
  for (std::string directory; std::getline(directories, directory, ':');) {
    const std::string path = std::filesystem::path(directory) / name;
    if (is_file(path) && access(path.c_str(), X_OK) == 0) return std::filesystem::absolute(path);
  }
  if (is_file(name)) return std::filesystem::absolute(name);
  throw std::runtime_error("there is no program \"" + Printable(name) + "\"; give its path");
}

// The Python that would run this script. Empty if it is no Python script.
std::string InterpreterOf(const std::string& path) {
  // pyenv's pythons are shell scripts.
  if (BaseName(path).starts_with("python") && !path.ends_with(".py")) return path;
  std::string head(512, '\0');
  std::ifstream(path).read(head.data(), static_cast<std::streamsize>(head.size()));
  if (head.starts_with("#!")) {
    std::istringstream words(head.substr(2, head.find('\n') - 2));
    for (std::string word; words >> word;) {
      if (BaseName(word).starts_with("python")) return Locate(word);
    }
  }
  return path.ends_with(".py") ? Locate("python3") : "";
}

// Our own loader lists them, so that nothing of the program runs.
Lines WithItsLibraries(const std::string& path) {
  Lines files = {path};
  const std::string loader = Linkage::Of("/proc/self/exe").value_or(Linkage()).loader;
  for (const std::string& line : OutputOf({loader, "--list", path})) {
    const size_t arrow = line.find(" => /");
    if (arrow == std::string::npos) continue;
    files.push_back(line.substr(arrow + 4, line.rfind(" (0x") - arrow - 4));
  }
  return files;
}

void CheckNccl(const Lines& files, Checks& checks) {
  const size_t before = checks.size();
  for (const std::string& file : files) {
    const std::string name(BaseName(file));
    const auto linkage = name.starts_with("libnccl") ? std::nullopt : Linkage::Of(file);
    if (!linkage) continue;
    if (linkage->imports_nccl) {
      checks.push_back({Check::kOk, "NCCL", name + " links it dynamically"});
      if (linkage->imports_runtime) continue;
      checks.push_back({Check::kLimited, "runtime",
                        name + " has no dynamic CUDA runtime, so its waits for a GPU are not seen",
                        "link it with nvcc --cudart=shared"});
    } else if (linkage->contains_nccl) {
      checks.push_back({Check::kProblem, "NCCL",
                        name + " has a static NCCL, which no preload can see",
                        "link it with -lnccl. PyTorch: use PyPI's wheels, or USE_SYSTEM_NCCL=1. "
                        "Horovod: HOROVOD_NCCL_LINK=SHARED"});
    } else if (linkage->names_nccl) {
      checks.push_back({Check::kOk, "NCCL", name + " opens it with dlopen"});
    }
  }
  if (checks.size() > before) return;
  checks.push_back({Check::kLimited, "NCCL", "no use of it was found, but it may be loaded later",
                    "name the library that uses it, or try the job under hangsight run"});
}

Checks CheckPython(const std::string& interpreter) {
  const Lines lines = OutputOf({interpreter, "-c", kDescribePython});
  if (lines.size() < 2) throw std::runtime_error("cannot run " + Printable(interpreter));
  Checks checks = {{Check::kOk, "Python", lines[1] + " at " + interpreter}};
  if (python::LayoutOf(std::atoi(lines[0].c_str())) == nullptr) {
    checks[0] = {Check::kLimited, "Python", checks[0].text + " gives native frames only",
                 "use a standard build of CPython 3.9 to 3.14"};
  }
  CheckNccl({lines.begin() + 2, lines.end()}, checks);
  return checks;
}

}  // namespace

Checks CheckProgram(const std::string& name) {
  const std::string path = Locate(name);
  if (access(path.c_str(), R_OK) != 0) throw std::runtime_error("cannot read " + Printable(path));
  const std::optional<Linkage> linkage = Linkage::Of(path);
  if (!linkage) {
    const std::string interpreter = InterpreterOf(path);
    if (!interpreter.empty()) return CheckPython(interpreter);
    throw std::runtime_error(
        Printable(path) +
        " is neither a whole binary nor a Python script; name the program that it starts");
  }
  if (!linkage->needs_libraries && linkage->loader.empty()) {
    return {{Check::kProblem, "program", path + " is a static executable, which ignores LD_PRELOAD",
             "link it without -static"}};
  }
  if (struct stat status{};
      stat(path.c_str(), &status) == 0 && (status.st_mode & (S_ISUID | S_ISGID)) != 0) {
    return {{Check::kProblem, "program", path + " is setuid or setgid, so it ignores LD_PRELOAD",
             "run a copy without that bit"}};
  }
  if (BaseName(path).starts_with("python")) return CheckPython(path);
  Checks checks;
  CheckNccl(WithItsLibraries(path), checks);
  return checks;
}

}  // namespace hangsight
