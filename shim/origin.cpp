#include "shim/origin.h"

#include "shim/host_thread.h"
#include "shim/shim.h"

namespace hangsight::shim {

Origin CurrentOrigin(Shim& shim) {
  const int32_t thread = EnlistThread(shim.journal);
  const PythonRuntime::Caller caller = shim.sites.FindCaller();
  shim.failures.BeforeCall(caller);
  return {.site = shim.sites.Current(caller, ThreadIsAutograd()), .thread = thread};
}

}  // namespace hangsight::shim
