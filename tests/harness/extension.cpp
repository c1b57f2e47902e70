// Stands for a Python extension: it links NCCL directly and is loaded locally. The ranks of a
// scenario call the addresses that the loader bound for it.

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

#include "address_of.h"
