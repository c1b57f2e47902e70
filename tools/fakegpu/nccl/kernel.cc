#include "nccl/kernel.h"

#include <unistd.h>

namespace fakegpu::nccl {

void RunKernel(Communicator& comm, const Work& work) {
  const ncclResult_t result = Call([&] {
    comm.monitor.ThrowIfAborted();
    for (const Collective& collective : work.collectives) RunCollective(comm, collective);
    RunTransfers(comm, work.transfers);
    for (const Signal& signal : work.signals) {
      if (signal.awaited == 0) comm.mesh->Send(signal.peer, Lane::kSignal, {});
      for (int i = 0; i < signal.awaited; ++i) comm.mesh->Receive(signal.peer, Lane::kSignal);
    }
    comm.mesh->Flush();
  });
  if (result != ncclRemoteError) return;
  // A real kernel never learns of a network error: only the host can see it, and abort.
  comm.network_error = result;
  Call([&] { comm.monitor.HangUntilAborted(); });
}

bool IsEager(uint64_t bytes) {
  return GetSettings().eager_bytes > 0 && bytes <= GetSettings().eager_bytes;
}

void AwaitLink(Communicator& comm) {
  const std::string& path = GetSettings().link_down_path;
  while (!path.empty() && access(path.c_str(), F_OK) == 0) {
    comm.monitor.Sleep(std::chrono::milliseconds(20));
  }
}

}  // namespace fakegpu::nccl
