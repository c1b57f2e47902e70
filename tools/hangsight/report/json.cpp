#include "report/json.h"

#include <spdlog/fmt/fmt.h>

#include "hangsight/text.h"
#include "report/actions_text.h"
#include "report/advice_wording.h"
#include "report/places.h"
#include "report/summary.h"
#include "report/track_text.h"
#include "report/words.h"

namespace hangsight {
namespace {

constexpr int kFormat = 1;

template <typename Items, typename Convert>
Json ArrayOf(const Items& items, Convert convert) {
  Json array = Json::array();
  for (const auto& item : items) array.push_back(convert(item));
  return array;
}

template <typename Value>
Json OrNull(bool known, const Value& value) {
  return known ? Json(value) : Json();
}

Json RankJson(const pb::Rank& rank) {
  const pb::Departure& departure = rank.departure();
  return {{"rank", rank.number()},
          {"host", rank.host()},
          {"pid", rank.pid()},
          {"gpu", OrNull(rank.device() >= 0, rank.device())},
          {"alive", !rank.has_departure()},
          {"exit_status", OrNull(departure.has_exit_status(), departure.exit_status())},
          {"signal", OrNull(departure.has_signal(), departure.signal())},
          {"out_of_memory", departure.out_of_memory()},
          {"stopped", rank.stopped()}};
}

Json FrameJson(const pb::Frame& frame) {
  return {{"file", OrNull(!frame.file().empty(), frame.file())},
          {"line", OrNull(frame.line() > 0, frame.line())},
          {"function", OrNull(!frame.function().empty(), frame.function())},
          {"module", OrNull(!frame.module().empty(), frame.module())},
          {"offset", OrNull(!frame.module().empty(), frame.offset())},
          {"framework", frame.framework()}};
}

Json SignatureJson(const pb::Call& outline) {
  const Signature call = SignatureOf(outline);
  Json json = {{"op", OpName(call.op)}};
  if (!IsBarrier(call.op)) {
    json["count"] = call.count;
    json["dtype"] = DatatypeName(call.dtype);
  }
  if (Reduces(call.op)) json["reduction"] = ReductionName(call.reduction);
  if (HasRoot(call.op)) json["root"] = call.peer;
  return json;
}

Json CallJson(const pb::Call& outline, const Places& places) {
  Json json = SignatureJson(outline);
  if (const pb::Site* site = places.Find(outline.site())) {
    json["site"] = places.Brief(outline.site());
    json["stack"] = ArrayOf(site->frames(), FrameJson);
  }
  return json;
}

Json GroupJson(const pb::Group& group, const Places& places) {
  return {{"ranks", SetOf(group.ranks())},
          {"call", OrNull(group.has_call(), CallJson(group.call(), places))}};
}

Json DivergenceJson(const pb::Finding& finding, const Places& places) {
  if (!finding.has_divergence()) return nullptr;
  const pb::Divergence& divergence = finding.divergence();
  const bool skipped = divergence.how() == pb::Divergence::SKIPPED;
  const bool added = divergence.how() == pb::Divergence::ADDED;
  return {{"how", skipped ? "skipped"
                  : added ? "added"
                          : "branched"},
          {"calls", OrNull(divergence.calls() > 0, divergence.calls())},
          {"odd", GroupJson(divergence.odd(), places)},
          {"usual", GroupJson(divergence.usual(), places)},
          {"symptom", KindName(finding.kind())},
          {"symptom_seq", finding.seq()}};
}

Json LinkJson(const pb::Link& link, const Places& places) {
  const bool one = link.communicator() >= 0;
  return {{"ranks", SetOf(link.ranks())},
          {"awaited", SetOf(link.awaited())},
          {"communicator", OrNull(one, link.communicator())},
          {"seq", OrNull(one, link.seq())},
          {"call", CallJson(link.call(), places)}};
}

Json ExceptionJson(const pb::Exception& exception) {
  const pb::Frame* own = OwnFrame(exception.frames());
  return {{"type", exception.type()},
          {"message", exception.message()},
          {"uncaught", exception.uncaught()},
          {"site", own != nullptr ? Json(FilePhrase(*own)) : Json()},
          {"stack", ArrayOf(exception.frames(), FrameJson)}};
}

Json ReasonJson(const pb::Reason& reason, const Places& places) {
  const auto allocation = [&](const pb::FailedAllocation& failure) {
    const pb::Site* site = places.Find(failure.site());
    return Json{{"bytes", failure.bytes()},
                {"calls_since", failure.calls_since()},
                {"site", OrNull(site != nullptr, places.Brief(failure.site()))},
                {"stack", ArrayOf(site != nullptr ? site->frames() : Frames(), FrameJson)}};
  };
  const char* cause = reason.cause() == pb::Reason::EXCEPTION ? "exception" : "allocation";
  return {{"rank", reason.rank()},
          {"cause", OrNull(reason.cause() != pb::Reason::NO_CAUSE, cause)},
          {"exception", OrNull(reason.has_exception(), ExceptionJson(reason.exception()))},
          {"failed_allocations", ArrayOf(reason.failed_allocations(), allocation)}};
}

Json ThreadJson(const pb::ThreadStack& thread) {
  return {{"name", thread.name()},
          {"main", thread.main()},
          {"activity", ActivityName(thread.activity())},
          {"moving", thread.moving()},
          {"exception", OrNull(thread.has_exception(), ExceptionJson(thread.exception()))},
          {"python", ArrayOf(thread.python(), FrameJson)},
          {"native", ArrayOf(thread.native(), FrameJson)}};
}

Json StacksJson(const pb::Stacks& stacks) {
  const std::string& unavailable = stacks.inspection().unavailable();
  return {{"ranks", SetOf(stacks.ranks())},
          {"threads", ArrayOf(stacks.inspection().threads(), ThreadJson)},
          {"unavailable", OrNull(!unavailable.empty(), unavailable)}};
}

Json TraitJson(const pb::Trait& trait) {
  return {{"ranks", SetOf(trait.ranks())}, {"name", trait.name()}, {"value", trait.value()}};
}

Json ErrorJson(const pb::NcclError& error) {
  return {{"rank", error.rank()}, {"result", error.result()}, {"text", error.text()}};
}

Json LikewiseJson(const pb::Likewise& likewise) {
  return {{"count", likewise.count()}, {"culprits", SetOf(likewise.culprits())}};
}

// Only faults that may be the hardware's make a host suspect.
std::set<std::string> SuspectHosts(const pb::Finding& finding) {
  std::set<std::string> hosts;
  if (finding.kind() == pb::Finding::GPU_STUCK || finding.kind() == pb::Finding::UNREACHABLE) {
    for (const pb::Rank& rank : finding.culprits()) hosts.insert(rank.host());
    for (const pb::Rank& rank : finding.likewise().culprits()) hosts.insert(rank.host());
  }
  return hosts;
}

Json FindingJson(const pb::Finding& finding) {
  const bool pair = Channel::Of(finding.channel()).is_pair();
  const bool diverged = finding.has_divergence();
  const Places places(finding);
  const auto group_call = [&](const pb::Group& group) {
    return group.has_call() ? CallJson(group.call(), places) : Json();
  };
  const auto call = [&](const pb::Call& outline) { return CallJson(outline, places); };
  const auto link = [&](const pb::Link& one) { return LinkJson(one, places); };
  return {
      {"kind", ShownKind(finding)},
      {"severity", IsLongWait(finding) ? "warning" : "error"},
      {"proven", finding.proven()},
      {"resolved", finding.resolved()},
      {"culprits", SetOf(Blamed(finding))},
      {"waiting", SetOf(finding.waiting())},
      {"victims", SetOf(finding.victims())},
      {"groups", ArrayOf(finding.groups(), [](const auto& group) { return SetOf(group.ranks()); })},
      {"calls", ArrayOf(finding.groups(), group_call)},
      {"suspect_hosts", SuspectHosts(finding)},
      {"communicator", finding.communicator()},
      {"seq", diverged ? finding.divergence().seq() : finding.seq()},
      {"seq_is_exact", !finding.at_or_before() && !finding.divergence().at_or_before()},
      {"sender", OrNull(pair && finding.sender() >= 0, finding.sender())},
      {"receiver", OrNull(pair && finding.receiver() >= 0, finding.receiver())},
      {"field", OrNull(finding.field() != pb::Finding::NO_FIELD, FieldName(finding.field()))},
      {"completed", finding.completed()},
      {"waited_s", std::round(static_cast<double>(finding.waited_ns()) / 1e6) / 1000},
      {"blind_spots", ArrayOf(UnobservedIn(finding), [](const auto& spot) { return spot.name; })},
      {"summary", Summary(finding)},
      {"divergence", DivergenceJson(finding, places)},
      {"likewise", OrNull(finding.has_likewise(), LikewiseJson(finding.likewise()))},
      {"cycle", ArrayOf(finding.cycle(), link)},
      {"chain", ArrayOf(finding.chain(), link)},
      {"reasons", ArrayOf(finding.reasons(), [&](auto& one) { return ReasonJson(one, places); })},
      {"failed_first", finding.failed_first()},
      {"last_calls", ArrayOf(finding.last_calls(), call)},
      {"init_fault",
       OrNull(finding.kind() == pb::Finding::INIT, InitFaultName(finding.init_fault()))},
      {"not_joined", SetOf(finding.not_joined())},
      {"differences", ArrayOf(finding.traits(), TraitJson)},
      {"error", OrNull(finding.has_error(), ErrorJson(finding.error()))},
      {"stacks", ArrayOf(finding.stacks(), StacksJson)}};
}

// It has every key that a finding has.
Json AdviceJson(const pb::Advice& advice) {
  Wording wording = WordingOf(advice);
  Json json = FindingJson(AsFinding(advice));
  json["kind"] = wording.kind;
  json["severity"] = "advice";
  json["summary"] = wording.summary;
  if (advice.seq() == 0) json["communicator"] = json["seq"] = nullptr;
  json[wording.kind] = std::move(wording.figures);
  return json;
}

Json FindingsJson(const pb::Report& report) {
  Json findings = ArrayOf(report.findings(), FindingJson);
  for (const pb::Advice& advice : report.advice()) findings.push_back(AdviceJson(advice));
  return findings;
}

Json StandingJson(const pb::Standing& standing) {
  const journal::State state = StateOf(standing.state());
  return {{"ranks", SetOf(standing.ranks())},
          {"state", StateName(state)},
          {"collectives", standing.collectives()},
          {"sends", standing.sends()},
          {"receives", standing.receives()},
          {"unfinished", standing.unfinished()},
          {"init_result", standing.init_result()},
          {"init_error", OrNull(state == journal::State::kInitFailed,
                                ErrorPhrase(standing.init_result(), standing.init_error()))}};
}

Json EntryJson(const pb::Track::Entry& entry, const TrackPlaces& places) {
  const auto seconds = [](int64_t ago_ns) {
    return -std::round(static_cast<double>(ago_ns) / 1e3) / 1e6;
  };
  Json json = SignatureJson(entry.call());
  if (entry.peer() >= 0) json["peer"] = entry.peer();
  if (const std::string place = places.Of(entry); !place.empty()) json["site"] = place;
  json["seq"] = entry.call().seq();
  json["state"] = ProgressName(entry);
  json["made_s"] = seconds(entry.made_ago_ns());
  json["reached_s"] = OrNull(entry.reached_ago_ns() >= 0, seconds(entry.reached_ago_ns()));
  return json;
}

Json TracksJson(const pb::Report& report) {
  const TrackPlaces places(report);
  const auto entry = [&](const pb::Track::Entry& one) { return EntryJson(one, places); };
  return ArrayOf(report.tracks(), [&](const pb::Track& track) {
    return Json{{"rank", track.rank()},
                {"communicator", track.communicator()},
                {"calls", ArrayOf(track.entries(), entry)}};
  });
}

Json CommunicatorJson(const pb::Communicator& communicator) {
  const pb::Tempo& tempo = communicator.tempo();
  const Json slowest = {{"rank", tempo.slowest()},
                        {"lateness", std::round(tempo.lateness() * 100) / 100}};
  return {{"communicator", communicator.number()},
          {"name", OrNull(!communicator.name().empty(), communicator.name())},
          {"size", communicator.size()},
          {"calls_per_s",
           OrNull(communicator.has_tempo(), std::round(tempo.calls_per_s() * 100) / 100)},
          {"slowest", OrNull(tempo.lateness() > 0, slowest)},
          {"members", ArrayOf(communicator.standings(), StandingJson)}};
}

Json ActionsJson(const pb::Report& report) {
  Json taken = Json::array();
  for (const pb::Action& action : report.actions()) {
    if (!WasTaken(action)) continue;
    const bool stop = action.kind() == pb::Action::STOP;
    taken.push_back({{"action", stop ? "stop" : "error"},
                     {"reason", ReasonName(action.reason())},
                     {"status", OrNull(stop, action.status())},
                     {"ranks", SetOf(action.ranks())},
                     {"summary", ActionSummary(action)}});
  }
  return taken;
}

Json JobJson(const pb::Report& report) {
  return {{"format", kFormat},
          {"job", OrNull(!report.name().empty(), report.name())},
          {"ranks", ArrayOf(report.ranks(), RankJson)},
          {"findings", FindingsJson(report)},
          {"actions", ActionsJson(report)},
          {"communicators", ArrayOf(report.communicators(), CommunicatorJson)},
          {"recent_calls", TracksJson(report)},
          {"stacks", ArrayOf(report.stacks(), StacksJson)}};
}

}  // namespace

Json ReportDocument(const std::vector<pb::Report>& reports) {
  Json json = JobJson(reports.at(0));
  Json& others = json["other_jobs"] = Json::array();
  for (size_t i = 1; i < reports.size(); ++i) others.push_back(JobJson(reports[i]));
  return json;
}

std::string ReportJson(const std::vector<pb::Report>& reports, std::optional<int> trigger) {
  Json json = ReportDocument(reports);
  if (trigger) json["trigger"] = *trigger;
  return JsonText(json);
}

std::string JsonText(const Json& json, int indent) {
  // Names come from the job and need not be UTF-8.
  const std::string text = json.dump(indent, ' ', false, Json::error_handler_t::replace) + "\n";
  // The library escapes only the controls that JSON requires it to.
  return ReplaceControls(text, [](const Character& c) {
    return c.point == '\n' ? "\n" : fmt::format("\\u{:04x}", static_cast<uint32_t>(c.point));
  });
}

}  // namespace hangsight
