// Stands for a Python extension: it links NCCL directly and is loaded locally. The ranks of a
// scenario call the addresses that the loader bound for it.

#include <string_view>

#define FUNCTIONS(X)           \
  X(ncclAllGather);            \
  X(ncclAllReduce);            \
  X(ncclAlltoAll);             \
  X(ncclBcast);                \
  X(ncclBroadcast);            \
  X(ncclCommAbort);            \
  X(ncclCommDestroy);          \
  X(ncclCommFinalize);         \
  X(ncclCommGetAsyncError);    \
  X(ncclCommInitAll);          \
  X(ncclCommInitRank);         \
  X(ncclCommInitRankConfig);   \
  X(ncclCommInitRankScalable); \
  X(ncclCommRevoke);           \
  X(ncclCommShrink);           \
  X(ncclCommSplit);            \
  X(ncclCommWindowRegister);   \
  X(ncclGather);               \
  X(ncclGetLastError);         \
  X(ncclGetUniqueId);          \
  X(ncclGetVersion);           \
  X(ncclGroupEnd);             \
  X(ncclGroupSimulateEnd);     \
  X(ncclGroupStart);           \
  X(ncclMemAlloc);             \
  X(ncclRecv);                 \
  X(ncclRedOpCreatePreMulSum); \
  X(ncclReduce);               \
  X(ncclReduceScatter);        \
  X(ncclScatter);              \
  X(pncclCommGetAsyncError);   \
  X(ncclSend)

// Only their addresses are taken, so their real types do not matter.
#define DECLARE(name) extern "C" void name()
FUNCTIONS(DECLARE);

extern "C" void* address_of(const char* wanted) {
#define MATCH(name) \
  if (std::string_view(wanted) == #name) return reinterpret_cast<void*>(&(name))
  FUNCTIONS(MATCH);
  return nullptr;
}
