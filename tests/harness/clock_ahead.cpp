// The program's wall clock is a day ahead of the kernel's, as it is just after being set back.

#include <sys/syscall.h>
#include <unistd.h>

#include <ctime>

extern "C" int clock_gettime(clockid_t clock, timespec* now) {
  const long result = syscall(SYS_clock_gettime, clock, now);
  if (result == 0 && clock == CLOCK_REALTIME) now->tv_sec += time_t{24} * 60 * 60;
  return static_cast<int>(result);
}
