// An NCCL whose calls return at once and reach no peer, so that only hangsight's cost is left.

#include <nccl.h>
#include <netinet/in.h>
#include <sys/random.h>

#include <cstdint>
#include <cstring>

struct ncclComm {
  int size;
  int rank;
  int device;
};

#define EMPTY(name, ...)           \
  ncclResult_t name(__VA_ARGS__) { \
    return ncclSuccess;            \
  }

#define QUERY(name, field)                         \
  ncclResult_t name(ncclComm_t comm, int* value) { \
    *value = comm->field;                          \
    return ncclSuccess;                            \
  }

extern "C" {

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION(2, 28, 9);
  return ncclSuccess;
}

// A random number, and then an address on loopback.
ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = {};
  const sockaddr_in address{AF_INET, htons(1), {htonl(INADDR_LOOPBACK)}};
  std::memcpy(id->internal + sizeof(uint64_t), &address, sizeof address);
  return getentropy(id->internal, sizeof(uint64_t)) == 0 ? ncclSuccess : ncclSystemError;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int size, ncclUniqueId, int rank) {
  *comm = new ncclComm{size, rank, 0};
  return ncclSuccess;
}

ncclResult_t ncclCommInitAll(ncclComm_t* comms, int size, const int* devices) {
  for (int i = 0; i < size; ++i) comms[i] = new ncclComm{size, i, devices ? devices[i] : i};
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t, ncclResult_t* status) {
  *status = ncclSuccess;
  return ncclSuccess;
}

QUERY(ncclCommCount, size)
QUERY(ncclCommUserRank, rank)
QUERY(ncclCommCuDevice, device)

EMPTY(ncclGroupStart)
EMPTY(ncclGroupEnd)
EMPTY(ncclAllReduce, const void*, void*, size_t, ncclDataType_t, ncclRedOp_t, ncclComm_t,
      cudaStream_t)
EMPTY(ncclAllGather, const void*, void*, size_t, ncclDataType_t, ncclComm_t, cudaStream_t)
EMPTY(ncclSend, const void*, size_t, ncclDataType_t, int, ncclComm_t, cudaStream_t)
EMPTY(ncclRecv, void*, size_t, ncclDataType_t, int, ncclComm_t, cudaStream_t)

// The same as ncclAllReduce, under a name that no preload takes.
EMPTY(unwatched_all_reduce, const void*, void*, size_t, ncclDataType_t, ncclRedOp_t, ncclComm_t,
      cudaStream_t)

}  // extern "C"
