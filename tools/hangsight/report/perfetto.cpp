#include "report/perfetto.h"

#include <spdlog/fmt/fmt.h>

#include "report/json.h"
#include "report/summary.h"
#include "report/track_text.h"
#include "report/words.h"

namespace hangsight {
namespace {

// The format counts microseconds.
double TraceTime(int64_t ns) {
  return static_cast<double>(ns) / 1000;
}

int64_t AgeOf(const pb::Track::Entry& entry) {
  return std::max<int64_t>(entry.made_ago_ns(), 0);
}

// Thread 0 would be taken for the kernel's idle task.
int64_t ThreadOf(int rank) {
  return int64_t{rank} + 1;
}

// No end is timed, so a finished call is an instant. The others last until the snapshot.
Json CallEvent(const pb::Track& track, const pb::Track::Entry& entry, const TrackPlaces& places) {
  const Signature call = SignatureOf(entry.call());
  Json event = {{"name", OpName(call.op)},
                {"cat", fmt::format("communicator {}", track.communicator())},
                {"tid", ThreadOf(track.rank())},
                {"args",
                 {{"seq", entry.call().seq()},
                  {"arguments", Arguments(call)},
                  {"site", places.Of(entry)},
                  {"state", ProgressName(entry)}}}};
  if (entry.peer() >= 0) event["args"]["peer"] = entry.peer();
  event.update(entry.progress() == pb::Group::FINISHED
                   ? Json{{"ph", "i"}, {"s", "t"}}
                   : Json{{"ph", "X"}, {"dur", TraceTime(AgeOf(entry))}});
  return event;
}

void AddJobEvents(const pb::Report& report, int process, Json& events) {
  const auto add = [&](Json event) {
    event["pid"] = process;
    events.push_back(std::move(event));
  };
  int64_t span = 0;
  RankSet tracked;
  for (const pb::Track& track : report.tracks()) {
    tracked.insert(track.rank());
    for (const pb::Track::Entry& entry : track.entries()) span = std::max(span, AgeOf(entry));
  }
  add({{"ph", "M"}, {"name", "process_name"}, {"args", {{"name", "job " + report.name()}}}});
  for (const pb::Rank& rank : report.ranks()) {
    if (!tracked.contains(rank.number())) continue;
    const std::string name = fmt::format("rank {} ({})", rank.number(), rank.host());
    add({{"ph", "M"},
         {"name", "thread_name"},
         {"tid", ThreadOf(rank.number())},
         {"args", {{"name", name}}}});
  }
  const TrackPlaces places(report);
  for (const pb::Track& track : report.tracks()) {
    for (const pb::Track::Entry& entry : track.entries()) {
      Json event = CallEvent(track, entry, places);
      event["ts"] = TraceTime(span - AgeOf(entry));
      add(std::move(event));
    }
  }
  for (const pb::Finding& finding : report.findings()) {
    add({{"ph", "i"},
         {"s", "p"},
         {"cat", "finding"},
         {"name", Summary(finding)},
         {"ts", TraceTime(span)}});
  }
}

}  // namespace

std::string ReportTrace(const std::vector<pb::Report>& reports) {
  // Apart from the threads' ids, one of which would otherwise pass for the main thread.
  constexpr int kFirstProcess = 1 << 24;
  Json events = Json::array();
  int process = kFirstProcess;
  for (const pb::Report& report : reports) AddJobEvents(report, process++, events);
  return JsonText({{"displayTimeUnit", "ms"}, {"traceEvents", std::move(events)}}, /*indent=*/-1);
}

}  // namespace hangsight
