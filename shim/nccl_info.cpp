#include "shim/nccl_info.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <set>
#include <string>

#include "hangsight/text.h"
#include "shim/real_nccl.h"

namespace hangsight::shim {
namespace {

bool IsNetworkSetting(std::string_view entry) {
  const std::string_view name = entry.substr(0, entry.find('='));
  constexpr std::array kPrefixes = {"NCCL_", "OFI_NCCL_", "FI_", "UCX_"};
  // Reports get passed around.
  constexpr std::array kSecrets = {"KEY", "TOKEN", "SECRET", "PASS", "PSK"};
  const auto begins = [&](const char* prefix) { return name.starts_with(prefix); };
  const auto has = [&](const char* word) { return name.find(word) != std::string_view::npos; };
  return std::any_of(kPrefixes.begin(), kPrefixes.end(), begins) &&
         (name == "NCCL_IB_PKEY" || std::none_of(kSecrets.begin(), kSecrets.end(), has));
}

}  // namespace

journal::NcclInfo ReadNcclInfo() {
  journal::NcclInfo info;
  if (const auto get_version = REAL_UNWRAPPED(ncclGetVersion)) {
    int version = 0;
    get_version(&version);
    info.version = version;
    if (Dl_info library{}; dladdr(reinterpret_cast<void*>(get_version), &library) != 0) {
      std::string_view(library.dli_fname).copy(info.path.data(), info.path.size() - 1);
    }
  }
  std::set<std::string> settings;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    if (IsNetworkSetting(*entry)) settings.insert(Printable(*entry) + "\n");
  }
  size_t used = 0;
  for (const std::string& line : settings) {
    if (used + line.size() < info.settings.size())
      used += line.copy(&info.settings[used], line.size());
  }
  return info;
}

}  // namespace hangsight::shim
