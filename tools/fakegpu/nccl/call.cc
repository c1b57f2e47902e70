#include "nccl/call.h"

#include <strings.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <mutex>

#include "common/driver.h"
#include "common/environment.h"

namespace fakegpu::nccl {
namespace {

constexpr int kOldestVersion = 21400;
constexpr int kNewestVersion = std::max(NCCL_VERSION_CODE, 23207);

std::mutex last_error_mutex;
char last_error[1024];

Settings ReadSettings() {
  try {
    return {
        .version = static_cast<int>(IntegerSetting("FAKEGPU_NCCL_VERSION", NCCL_VERSION_CODE,
                                                   kOldestVersion, kNewestVersion)),
        .mismatch_completes = ChoiceSetting("FAKEGPU_MISMATCH", "hang", "complete"),
        .peer_death_is_error = ChoiceSetting("FAKEGPU_PEER_DEATH", "hang", "error"),
        .eager_bytes = ByteSetting("FAKEGPU_EAGER_BYTES", 0),
        .link_down_path = TextSetting("FAKEGPU_LINK_DOWN"),
        .blocking_override = static_cast<int>(IntegerSetting("NCCL_COMM_BLOCKING", -1, 0, 1)),
        .runtime_connect = IntegerSetting("NCCL_RUNTIME_CONNECT", 1, 0, 1) == 1,
        .connect_retries = static_cast<int>(IntegerSetting("NCCL_SOCKET_RETRY_CNT", 34, 0, 10000)),
        .connect_retry_ms =
            static_cast<int>(IntegerSetting("NCCL_SOCKET_RETRY_SLEEP_MSEC", 100, 0, 100000)),
    };
  } catch (const BadSetting& error) {
    std::fprintf(stderr, "%s\n", error.what());
    throw Failure{ncclInvalidArgument, error.what()};
  }
}

bool PrintsWarnings() {
  const std::string level = TextSetting("NCCL_DEBUG");
  for (const char* verbose : {"WARN", "INFO", "TRACE"}) {
    if (strcasecmp(level.c_str(), verbose) == 0) return true;
  }
  return false;
}

}  // namespace

void CheckCuda(CUresult result) {
  if (result == CUDA_SUCCESS) return;
  const char* text = nullptr;
  DRIVER(cuGetErrorString)(result, &text);
  throw Failure{ncclUnhandledCudaError,
                "Cuda failure " + std::to_string(result) + " '" + (text ? text : "?") + "'"};
}

ncclResult_t Report(const Failure& failure) {
  if (failure.message.empty()) return failure.code;
  if (PrintsWarnings())
    std::fprintf(stderr, "%d NCCL WARN %s\n", getpid(), failure.message.c_str());
  std::lock_guard lock(last_error_mutex);
  std::snprintf(last_error, sizeof last_error, "%s", failure.message.c_str());
  return failure.code;
}

const Settings& GetSettings() {
  static const Settings* const settings = new Settings(ReadSettings());
  return *settings;
}

void RequireVersion(int version) {
  if (GetSettings().version >= version) return;
  throw Failure{ncclInvalidUsage, "this call needs NCCL version " + std::to_string(version) +
                                      ", newer than FAKEGPU_NCCL_VERSION"};
}

NCCL_EXPORT(ncclResult_t, ncclGetVersion, int* version) {
  return Call([&] { Out(version) = GetSettings().version; });
}

NCCL_EXPORT(const char*, ncclGetLastError, ncclComm_t /*comm*/) {
  return last_error;
}

NCCL_EXPORT(const char*, ncclGetErrorString, ncclResult_t result) {
  static constexpr const char* kTexts[] = {"no error",
                                           "unhandled cuda error",
                                           "unhandled system error",
                                           "internal error",
                                           "invalid argument",
                                           "invalid usage",
                                           "remote process or network failed",
                                           "operation in progress",
                                           "timeout"};
  const bool known = static_cast<size_t>(result) < std::size(kTexts) && result < ncclNumResults;
  return known ? kTexts[result] : "unknown result";
}

}  // namespace fakegpu::nccl
