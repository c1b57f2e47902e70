#pragma once

namespace hangsight::shim {

// Holds other threads' forks back, briefly. Walking the loaded libraries takes one of the loader's
// locks, which a child would never get back.
class LoaderUse {
 public:
  LoaderUse();
  LoaderUse(const LoaderUse&) = delete;
  LoaderUse& operator=(const LoaderUse&) = delete;
  ~LoaderUse();
};

}  // namespace hangsight::shim
