// A preload that counts what threads do between counting_begin and counting_end, and prints it at
// exit. For strace to count system calls, each of those two closes a descriptor that cannot exist.

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>

namespace {

[[gnu::tls_model("initial-exec")]] thread_local bool counting = false;
std::atomic<bool> begun = false;
std::atomic<int> allocations = 0;
std::atomic<int> loader_locks = 0;

// Whether two threads meet at a lock is luck, so any that two have taken counts as contended.
struct LockUse {
  std::atomic<const void*> mutex;
  std::atomic<pthread_t> first_thread;
  std::atomic<bool> shared;
  std::atomic<bool> counted;
};
std::array<LockUse, 4096> lock_uses;

void NoteLock(const void* mutex) {
  for (LockUse& use : lock_uses) {
    const void* known = nullptr;
    if (!use.mutex.compare_exchange_strong(known, mutex) && known != mutex) continue;
    pthread_t first = 0;
    if (!use.first_thread.compare_exchange_strong(first, pthread_self()) &&
        first != pthread_self()) {
      use.shared = true;
    }
    if (counting) use.counted = true;
    return;
  }
  abort();
}

template <auto kFunction>
auto Displaced(const char* name) {
  static std::atomic<void*> next = nullptr;
  if (next == nullptr) next = dlvsym(RTLD_NEXT, name, "GLIBC_2.2.5");
  return reinterpret_cast<decltype(kFunction)>(next.load());
}

[[gnu::destructor]] void PrintCounts() {
  if (!begun) return;
  int shared_locks = 0;
  for (const LockUse& use : lock_uses) shared_locks += use.shared && use.counted ? 1 : 0;
  std::printf("{\"allocations\": %d, \"shared_locks\": %d, \"loader_locks\": %d}\n",
              allocations.load(), shared_locks, loader_locks.load());
}

}  // namespace

extern "C" {

void* __libc_malloc(size_t);
void* __libc_calloc(size_t, size_t);
void* __libc_realloc(void*, size_t);
void* __libc_memalign(size_t, size_t);

#define COUNT_ALLOCATION(name, parameters, call) \
  void* name parameters noexcept {               \
    if (counting) ++allocations;                 \
    return call;                                 \
  }
COUNT_ALLOCATION(malloc, (size_t size), __libc_malloc(size))
COUNT_ALLOCATION(calloc, (size_t count, size_t size), __libc_calloc(count, size))
COUNT_ALLOCATION(realloc, (void* old, size_t size), __libc_realloc(old, size))
COUNT_ALLOCATION(aligned_alloc, (size_t alignment, size_t size), __libc_memalign(alignment, size))

int pthread_mutex_lock(pthread_mutex_t* mutex) noexcept {
  if (begun) NoteLock(mutex);
  return Displaced<pthread_mutex_lock>("pthread_mutex_lock")(mutex);
}

int dl_iterate_phdr(int (*visit)(dl_phdr_info*, size_t, void*), void* argument) {
  if (counting) ++loader_locks;
  return Displaced<dl_iterate_phdr>("dl_iterate_phdr")(visit, argument);
}

void counting_begin() {
  close(-101);
  begun = counting = true;
}

void counting_end() {
  counting = false;
  close(-102);
}

// For Python, whose own work between two calls must not count.
using Word = uintptr_t;
void call_and_count(bool count, void (*function)(Word, Word, Word, Word, Word, Word, Word), Word a,
                    Word b, Word c, Word d, Word e, Word f, Word g) {
  if (count) counting_begin();
  function(a, b, c, d, e, f, g);
  if (count) counting_end();
}

}  // extern "C"
