#pragma once

#include <unordered_map>

#include "hangsight/journal.h"

namespace hangsight {

// How often each kind of call was made in one stretch of a rank's calls. NCCL knows nothing of
// steps, so they are inferred from this.
class CallMix {
 public:
  void Add(const journal::Record& call);
  void Append(const CallMix& later);

  uint64_t calls() const { return calls_; }

  // How many times the program went round its loop. Zero if that was only a few, or if what repeats
  // may be the layers of one step.
  uint64_t Steps() const;

 private:
  // Positions count calls.
  struct Kind {
    uint64_t count = 0;
    uint64_t first = 0;
    uint64_t last = 0;
    uint64_t longest_absence = 0;
  };

  void Extend(uint64_t id, const Kind& later);
  bool IsSpreadEvenly(const Kind& kind) const;

  std::unordered_map<uint64_t, Kind> kinds_;
  uint64_t calls_ = 0;
  bool overflowed_ = false;
};

}  // namespace hangsight
