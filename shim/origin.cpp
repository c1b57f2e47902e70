#include "shim/origin.h"

#include "shim/host_thread.h"
#include "shim/shim.h"

namespace hangsight::shim {

Origin CurrentOrigin(Shim& shim) {
  return {.thread = EnlistThread(shim.journal)};
}

}  // namespace hangsight::shim
