#include "shim/origin.h"

#include "shim/host_thread.h"
#include "shim/shim.h"

namespace hangsight::shim {

Origin CurrentOrigin(Shim& shim) {
  const int32_t thread = EnlistThread(shim.journal);
  shim.failures.BeforeCall();
  return {.site = shim.sites.Current(ThreadIsAutograd()), .thread = thread};
}

}  // namespace hangsight::shim
