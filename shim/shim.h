#pragma once

#include <atomic>
#include <exception>

#include "hangsight/journal.h"
#include "hangsight/settings.h"
#include "shim/creation.h"
#include "shim/failure_notes.h"
#include "shim/graphs.h"
#include "shim/input_sampler.h"
#include "shim/mark_poller.h"
#include "shim/orders.h"
#include "shim/registry.h"
#include "shim/sites.h"
#include "shim/stream_order.h"
#include "shim/watcher_link.h"

namespace hangsight::shim {

// Everything that the shim holds in a process that uses NCCL. Before that it holds nothing. It is
// never freed, because hooks run after static destructors.
class Shim {
 public:
  // Null while we are dormant or switched off.
  static Shim* Current() { return current_.load(std::memory_order_acquire); }

  // For the calls that begin a process's use of NCCL.
  static Shim* Activate() noexcept;

  // A fault of ours ends our work in this process, with one line, and the job goes on.
  static void SwitchOff(const char* reason) noexcept;

  void StartPolling();

  const Settings settings;
  journal::Journal& journal;
  Sites sites;
  FailureNotes failures{journal, sites};
  WatcherLink watcher;
  StreamOrder stream_order;
  Graphs graphs;
  Registry registry;
  Creations creations;
  Orders orders;
  InputSampler inputs{journal.samples};

 private:
  Shim(Settings parsed, journal::Journal& memory, const std::string& socket_name,
       WatcherCommand command, Descriptor file);

  static void Create();
  static void ForgetInChild();
  static void OnExit(int status, void*);

  static inline std::atomic<Shim*> current_ = nullptr;

  MarkPoller poller_;
};

// Runs our part of a hook, if we are on. Nothing that it throws reaches the host.
template <typename Work>
void WithShim(Work work) {
  Shim* shim = Shim::Current();
  if (shim == nullptr) return;
  try {
    work(*shim);
  } catch (const std::exception& error) {
    Shim::SwitchOff(error.what());
  }
}

}  // namespace hangsight::shim
