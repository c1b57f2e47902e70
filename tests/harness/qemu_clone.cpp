// qemu-user refuses to make a child that sends no signal as it exits, which Linux allows.

#include <sched.h>

#include <csignal>

extern "C" int __clone(int (*body)(void*), void* stack, int flags, void* argument, ...) {
  return clone(body, stack, flags | SIGCHLD, argument);
}
