#include "report/words.h"

#include <spdlog/fmt/fmt.h>

#include <csignal>

#include "hangsight/text.h"

namespace hangsight {
namespace {

template <size_t size>
std::string_view NameAt(const std::array<const char*, size>& names, size_t index) {
  return index < size ? names[index] : "unknown";
}

std::string SignalName(int signal) {
  static const std::map<int, const char*> kNames = {
      {SIGABRT, "SIGABRT"}, {SIGALRM, "SIGALRM"}, {SIGBUS, "SIGBUS"},   {SIGFPE, "SIGFPE"},
      {SIGHUP, "SIGHUP"},   {SIGILL, "SIGILL"},   {SIGINT, "SIGINT"},   {SIGKILL, "SIGKILL"},
      {SIGPIPE, "SIGPIPE"}, {SIGQUIT, "SIGQUIT"}, {SIGSEGV, "SIGSEGV"}, {SIGTERM, "SIGTERM"},
      {SIGUSR1, "SIGUSR1"}, {SIGUSR2, "SIGUSR2"}, {SIGXCPU, "SIGXCPU"}};
  const auto name = kNames.find(signal);
  return name != kNames.end() ? name->second : fmt::format("signal {}", signal);
}

}  // namespace

std::string Ranges(const RankSet& ranks) {
  constexpr int kMaxRanges = 12;
  std::string text;
  int ranges = 0;
  for (auto rank = ranks.begin(); rank != ranks.end();) {
    if (ranges++ == kMaxRanges) {
      return fmt::format("{} and {} more", text, std::distance(rank, ranks.end()));
    }
    const int64_t first = *rank;
    int64_t last = first;
    while (++rank != ranks.end() && *rank == last + 1) ++last;
    text += fmt::format("{}{}", text.empty() ? "" : ",", first);
    if (last != first) text += fmt::format("-{}", last);
  }
  return text;
}

std::string RanksPhrase(const RankSet& ranks) {
  return (ranks.size() == 1 ? "rank " : "ranks ") + Ranges(ranks);
}

std::string Counted(uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string_view OpName(Op op) {
  constexpr std::array kNames = {
      "all_reduce", "reduce",          "reduce_scatter", "broadcast", "all_gather",
      "all_to_all", "gather",          "scatter",        "send",      "recv",
      "split",      "window_register", "suspend",        "resume",    "init"};
  return NameAt(kNames, static_cast<size_t>(op));
}

std::string DatatypeName(uint8_t dtype) {
  constexpr std::array kNames = {"int8",    "uint8",    "int32",       "uint32",
                                 "int64",   "uint64",   "float16",     "float32",
                                 "float64", "bfloat16", "float8_e4m3", "float8_e5m2"};
  return dtype < kNames.size() ? kNames[dtype] : fmt::format("type{}", dtype);
}

std::string_view ReductionName(uint8_t reduction) {
  return NameAt(std::array{"sum", "prod", "max", "min", "avg", "premul_sum"}, reduction);
}

std::string_view KindName(pb::Finding::Kind kind) {
  return NameAt(std::array{"mismatch", "gone", "teardown", "absent"}, kind);
}

std::string_view FieldName(pb::Finding::Field field) {
  return NameAt(std::array{"", "op", "count", "dtype", "reduction", "root"}, field);
}

std::string_view StateName(journal::State state) {
  return NameAt(
      std::array{"initialising", "ready", "init_failed", "destroying", "destroyed", "aborted"},
      static_cast<size_t>(state));
}

std::string Arguments(const Signature& call) {
  if (IsBarrier(call.op)) return "";
  std::string text = fmt::format("{} x {}", call.count, DatatypeName(call.dtype));
  if (Reduces(call.op)) text += fmt::format(" {}", ReductionName(call.reduction));
  if (HasRoot(call.op)) text += fmt::format(" root {}", call.peer);
  return text;
}

std::string TimeSpan(Duration time) {
  const double seconds = std::chrono::duration<double>(time).count();
  if (seconds < 10) return fmt::format("{:.1f} s", seconds);
  if (seconds < 120) return fmt::format("{:.0f} s", seconds);
  if (seconds < 7200) return fmt::format("{:.0f} min", seconds / 60);
  return fmt::format("{:.1f} h", seconds / 3600);
}

std::string HowItLeft(const pb::Departure& departure) {
  if (departure.has_signal()) return "was killed by " + SignalName(departure.signal());
  if (!departure.has_exit_status()) return "died";
  return fmt::format("exited with status {}", departure.exit_status());
}

std::string InitFailure(const pb::Standing& standing) {
  constexpr std::array kResults = {"success",        "unhandled CUDA error", "system error",
                                   "internal error", "invalid argument",     "invalid usage",
                                   "remote error",   "in progress",          "timeout"};
  const std::string text =
      fmt::format("{} ({})", NameAt(kResults, standing.init_result()), standing.init_result());
  const std::string_view detail = Trim(standing.init_error());
  return text + (detail.empty() ? "" : ": " + Printable(detail));
}

std::string CommunicatorPhrase(int number, const std::string& name, int size) {
  return fmt::format("communicator {}{} ({})", number,
                     name.empty() ? "" : " \"" + Printable(name) + "\"", Counted(size, "rank"));
}

std::vector<Unobserved> UnobservedIn(const pb::Finding& finding) {
  static const std::map<journal::BlindSpot, Unobserved> kSpots = {
      {journal::kCaptured, {"graph_replays", "replays of CUDA graphs"}},
      {journal::kOneSided, {"one_sided", "one-sided or device-side traffic"}},
      {journal::kRepeatedId, {"repeated_id", "which communicator is which under NCCL_COMM_ID"}},
      {journal::kLaunchFailed, {"failed_launch", "what a failed call left on the GPU"}},
      {journal::kMarksFailed, {"driver_error", "the GPU's progress after a driver error"}},
      {journal::kHistoryOverrun, {"history_overrun", "calls that were overwritten unread"}}};
  std::vector<Unobserved> list;
  if (finding.unseen() > 0) {
    list.push_back({"unwatched_ranks", Counted(finding.unseen(), "rank") + " of this operation"});
  }
  if (finding.unmarked()) list.push_back({"no_gpu_marks", "the progress of some GPUs"});
  for (const auto& [spot, unobserved] : kSpots) {
    if ((finding.blind_spots() & spot) != 0) list.push_back(unobserved);
  }
  return list;
}

}  // namespace hangsight
