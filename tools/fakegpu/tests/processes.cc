#include "processes.h"

#include <pthread.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <fstream>
#include <set>
#include <thread>

namespace fakegpu::test {
namespace {

constexpr int kMaxProcesses = 8;
constexpr unsigned kDeadlineSeconds = 60;

// Lives in memory that the processes share.
struct Job {
  int size;
  pid_t processes[kMaxProcesses];
  pthread_barrier_t barrier;
  sem_t settling;  // Two ranks that watched each other would never see the other asleep.
  std::atomic<int> calls_returned;
  char mailbox[128];
};

Job* job = nullptr;
int own_rank = 0;

Job* NewJob(int size) {
  void* memory =
      mmap(nullptr, sizeof(Job), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  Job* created = new (memory) Job{size};
  pthread_barrierattr_t shared;
  pthread_barrierattr_init(&shared);
  pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
  pthread_barrier_init(&created->barrier, &shared, size);
  sem_init(&created->settling, /*pshared=*/1, 1);
  return created;
}

void SetEnvironment(const Environment& environment) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry; ++entry) entries.emplace_back(*entry);
  for (const std::string& entry : entries) {
    if (entry.starts_with("FAKEGPU_") || entry.starts_with("NCCL_") || entry.starts_with("CUDA_")) {
      unsetenv(entry.substr(0, entry.find('=')).c_str());
    }
  }
  setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  for (const auto& [name, value] : environment) setenv(name.c_str(), value.c_str(), 1);
}

void RunChild(const Environment& environment, const std::function<void(int)>& body) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  alarm(kDeadlineSeconds);
  SetEnvironment(environment);
  job->processes[own_rank] = getpid();
  Barrier();
  try {
    body(own_rank);
  } catch (const std::exception& error) {
    ADD_FAILURE() << error.what();
  }
  Vanish();
}

// How often each other thread has been scheduled, or nothing if one of them is awake.
std::string SleepRecord() {
  std::string record;
  for (int rank = 0; rank < job->size; ++rank) {
    std::error_code gone;
    std::filesystem::directory_iterator task("/proc/" + std::to_string(ProcessOf(rank)) + "/task",
                                             gone);
    for (; task != std::filesystem::directory_iterator(); task.increment(gone)) {
      if (task->path().filename() == std::to_string(gettid())) continue;
      std::ifstream status(task->path() / "status");
      for (std::string line; std::getline(status, line);) {
        if (line.starts_with("State:\tR") || line.starts_with("State:\tD")) return "";
        if (line.find("ctxt_switches") != std::string::npos) record += line;
      }
    }
  }
  return "asleep " + record;
}

}  // namespace

void RunProcesses(int count, const Environment& environment, const std::function<void(int)>& body) {
  ASSERT_LE(count, kMaxProcesses);
  Job* created = NewJob(count);
  std::set<pid_t> running;
  std::fflush(nullptr);
  for (int rank = 0; rank < count; ++rank) {
    const pid_t child = fork();
    ASSERT_GE(child, 0);
    if (child == 0) {
      job = created;
      own_rank = rank;
      RunChild(environment, body);
    }
    running.insert(child);
  }
  for (bool failed = false; !running.empty();) {
    int status = 0;
    if (running.erase(wait(&status)) == 0 || status == 0 || failed) continue;
    failed = true;
    ADD_FAILURE() << "a rank ended: "
                  << (WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "see above");
    for (pid_t other : running) kill(other, SIGKILL);
  }
  munmap(created, sizeof(Job));
}

void RunProcess(const Environment& environment, const std::function<void()>& body) {
  RunProcesses(1, environment, [&](int) { body(); });
}

int OwnRank() {
  return own_rank;
}

int ProcessCount() {
  return job->size;
}

pid_t ProcessOf(int rank) {
  return job->processes[rank];
}

void Barrier() {
  pthread_barrier_wait(&job->barrier);
}

void ShareBytes(void* data, size_t size) {
  ASSERT_LE(size, sizeof job->mailbox);
  if (own_rank == 0) std::memcpy(job->mailbox, data, size);
  Barrier();
  std::memcpy(data, job->mailbox, size);
  Barrier();
}

void Vanish() {
  std::fflush(nullptr);
  _exit(testing::Test::HasFailure() ? 1 : 0);
}

// One pass could miss work that moves from a thread not yet seen to one already seen. Two equal
// passes cannot.
void Settle() {
  sem_wait(&job->settling);
  WaitUntil([] {
    const std::string first = SleepRecord();
    return !first.empty() && first == SleepRecord();
  });
  sem_post(&job->settling);
}

void WaitUntil(const std::function<bool()>& condition) {
  while (!condition()) std::this_thread::sleep_for(std::chrono::milliseconds(2));
}

void ExpectWaitsFor(int late_rank, const std::function<void()>& call) {
  Barrier();
  if (own_rank == late_rank) job->calls_returned = 0;
  Barrier();
  if (own_rank == late_rank) {
    Settle();
    EXPECT_EQ(job->calls_returned, 0) << "the call did not wait for rank " << late_rank;
  }
  call();
  ++job->calls_returned;
}

void ExpectBlocksUntil(const std::function<void()>& release, const std::function<void()>& call) {
  std::atomic<bool> returned = false;
  std::thread releaser([&] {
    Settle();
    EXPECT_FALSE(returned) << "the call did not block";
    release();
  });
  call();
  returned = true;
  releaser.join();
}

TemporaryDirectory::TemporaryDirectory() : path_(testing::TempDir() + "fakegpu-XXXXXX") {
  if (!mkdtemp(path_.data())) throw std::runtime_error("cannot create " + path_);
}

bool Shell(const std::string& command) {
  return std::system(command.c_str()) == 0;
}

}  // namespace fakegpu::test
