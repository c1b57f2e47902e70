#include "ranks.h"

namespace fakegpu::test {
namespace {

void Copy(void* to, const void* from, size_t size) {
  cudaStream_t stream = NewStream();
  EXPECT_OK(cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, stream));
  EXPECT_OK(cudaStreamSynchronize(stream));
  EXPECT_OK(cudaStreamDestroy(stream));
}

}  // namespace

void* Upload(const void* data, size_t size) {
  void* device = nullptr;
  EXPECT_OK(cudaMalloc(&device, size));
  Copy(device, data, size);
  return device;
}

void Download(void* data, const void* device, size_t size) {
  Copy(data, device, size);
}

float* OnDevice(const Floats& values) {
  return static_cast<float*>(Upload(values.data(), values.size() * sizeof(float)));
}

Floats FromDevice(const float* device, size_t count) {
  Floats values(count);
  Download(values.data(), device, count * sizeof(float));
  return values;
}

cudaStream_t NewStream(unsigned flags) {
  cudaStream_t stream = nullptr;
  EXPECT_OK(cudaStreamCreateWithFlags(&stream, flags));
  return stream;
}

Gate::Gate(cudaStream_t stream) {
  sem_init(opened_, 0, 0);
  const auto wait = [](void* opened) { sem_wait(static_cast<sem_t*>(opened)); };
  EXPECT_OK(cudaLaunchHostFunc(stream, wait, opened_));
}

void ExpectHung(cudaStream_t stream) {
  Settle();
  EXPECT_EQ(cudaStreamQuery(stream), cudaErrorNotReady) << "on rank " << OwnRank();
}

cudaGraphExec_t Capture(cudaStream_t stream, const std::function<void()>& work) {
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  EXPECT_OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  work();
  EXPECT_OK(cudaStreamEndCapture(stream, &graph));
  EXPECT_OK(cudaGraphInstantiate(&executable, graph, 0));
  EXPECT_OK(cudaGraphDestroy(graph));
  return executable;
}

ncclUniqueId PrepareInit() {
  EXPECT_OK(cudaSetDevice(OwnRank()));
  ncclUniqueId id = {};
  if (OwnRank() == 0) {
    EXPECT_OK(ncclGetUniqueId(&id));
  }
  ShareBytes(&id, sizeof id);
  return id;
}

ncclResult_t AsyncError(ncclComm_t comm) {
  ncclResult_t error = ncclInternalError;
  EXPECT_OK(ncclCommGetAsyncError(comm, &error));
  return error;
}

Rank::Rank(ncclComm_t comm) : comm(comm) {
  EXPECT_OK(ncclCommUserRank(comm, &index));
  EXPECT_OK(ncclCommCount(comm, &size));
}

float* Rank::AllReduce(const Floats& values, ncclRedOp_t op) const {
  float* buffer = OnDevice(values);
  EXPECT_OK(ncclAllReduce(buffer, buffer, values.size(), ncclFloat, op, comm, stream));
  return buffer;
}

float* Rank::Broadcast(const Floats& values, int root) const {
  float* buffer = OnDevice(values);
  EXPECT_OK(ncclBroadcast(buffer, buffer, values.size(), ncclFloat, root, comm, stream));
  return buffer;
}

void Rank::Send(const Floats& values, int peer) const {
  EXPECT_OK(ncclSend(OnDevice(values), values.size(), ncclFloat, peer, comm, stream));
}

float* Rank::Receive(size_t count, int peer) const {
  float* buffer = OnDevice(Floats(count));
  EXPECT_OK(ncclRecv(buffer, count, ncclFloat, peer, comm, stream));
  return buffer;
}

Floats Rank::Read(const float* device, size_t count) const {
  EXPECT_OK(cudaStreamSynchronize(stream));
  return FromDevice(device, count);
}

void Rank::ExpectWorks() const {
  EXPECT_EQ(Read(AllReduce({1}), 1)[0], size);
}

void Rank::Connect() const {
  Group([this] {
    for (int peer = 0; peer < size; ++peer) {
      Send({0}, peer);
      Receive(1, peer);
    }
  });
  ExpectWorks();
}

void Group(const std::function<void()>& calls) {
  EXPECT_OK(ncclGroupStart());
  calls();
  EXPECT_OK(ncclGroupEnd());
}

Rank Join() {
  ncclComm_t comm = nullptr;
  EXPECT_OK(ncclCommInitRank(&comm, ProcessCount(), PrepareInit(), OwnRank()));
  return Rank(comm);
}

void RunRanks(int count, const Environment& environment, const std::function<void(Rank&)>& body) {
  RunProcesses(count, environment, [&](int) {
    Rank rank = Join();
    rank.Connect();
    Barrier();
    body(rank);
  });
}

}  // namespace fakegpu::test
