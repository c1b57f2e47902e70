#pragma once

#include "hangsight/journal.h"
#include "shim/native_stack.h"
#include "shim/python_runtime.h"
#include "shim/site_cache.h"
#include "shim/site_writer.h"
#include "shim/stack_shapes.h"

namespace hangsight::shim {

// Tells where in the program a thread is, and puts each new place in the journal.
class Sites {
 public:
  // Unless `on`, every site is zero.
  Sites(journal::Journal& journal, bool on);

  bool on() const { return on_; }

  // As journal::Record::site. `autograd` is as in journal::ThreadInfo.
  uint64_t Current(bool autograd);

  // The same, but zero rather than a native site.
  uint64_t CurrentInPython(bool autograd) {
    return on_ && python_.readable() ? FromPython(autograd) : 0;
  }

  // The same for frames that were read elsewhere, innermost first.
  uint64_t Add(const std::vector<python::Frame>& frames);

  const PythonRuntime& python() const { return python_; }

 private:
  // Zero if there are no Python frames.
  uint64_t FromPython(bool autograd);
  uint64_t FromNativeFrames();
  uint64_t ByUnwinding(const StackShapes::Stack& stack);

  const bool on_;
  const PythonRuntime python_;
  NativeStack native_;
  StackShapes shapes_;
  SiteWriter writer_;
  SiteCache cache_;
};

}  // namespace hangsight::shim
