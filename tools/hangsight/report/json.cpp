#include "report/json.h"

#include <nlohmann/json.hpp>

#include "report/summary.h"
#include "report/words.h"

namespace hangsight {
namespace {

using Json = nlohmann::ordered_json;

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
          {"signal", OrNull(departure.has_signal(), departure.signal())}};
}

Json CallJson(const pb::Group& group) {
  if (!group.has_call()) return nullptr;
  const Signature call = SignatureOf(group.call());
  Json json = {{"op", OpName(call.op)}};
  if (IsBarrier(call.op)) return json;
  json["count"] = call.count;
  json["dtype"] = DatatypeName(call.dtype);
  if (Reduces(call.op)) json["reduction"] = ReductionName(call.reduction);
  if (HasRoot(call.op)) json["root"] = call.peer;
  return json;
}

Json FindingJson(const pb::Finding& finding) {
  const bool pair = Channel::Of(finding.channel()).is_pair();
  return {
      {"kind", KindName(finding.kind())},
      {"severity", finding.kind() == pb::Finding::ABSENT ? "warning" : "error"},
      {"proven", finding.proven()},
      {"resolved", finding.resolved()},
      {"culprits", CulpritsOf(finding)},
      {"waiting", SetOf(finding.waiting())},
      {"victims", SetOf(finding.victims())},
      {"groups", ArrayOf(finding.groups(), [](const auto& group) { return SetOf(group.ranks()); })},
      {"calls", ArrayOf(finding.groups(), CallJson)},
      // Only faults of hardware make a host suspect.
      {"suspect_hosts", Json::array()},
      {"communicator", finding.communicator()},
      {"seq", finding.seq()},
      {"seq_is_exact", !finding.at_or_before()},
      {"sender", OrNull(pair && finding.sender() >= 0, finding.sender())},
      {"receiver", OrNull(pair && finding.receiver() >= 0, finding.receiver())},
      {"field", OrNull(finding.field() != pb::Finding::NO_FIELD, FieldName(finding.field()))},
      {"completed", finding.completed()},
      {"waited_s", std::round(static_cast<double>(finding.waited_ns()) / 1e6) / 1000},
      {"blind_spots", ArrayOf(UnobservedIn(finding), [](const auto& spot) { return spot.name; })},
      {"summary", Summary(finding)}};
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
          {"init_error", OrNull(state == journal::State::kInitFailed, InitFailure(standing))}};
}

Json CommunicatorJson(const pb::Communicator& communicator) {
  return {{"communicator", communicator.number()},
          {"name", OrNull(!communicator.name().empty(), communicator.name())},
          {"size", communicator.size()},
          {"members", ArrayOf(communicator.standings(), StandingJson)}};
}

Json JobJson(const pb::Report& report) {
  return {{"format", kFormat},
          {"job", OrNull(!report.name().empty(), report.name())},
          {"ranks", ArrayOf(report.ranks(), RankJson)},
          {"findings", ArrayOf(report.findings(), FindingJson)},
          {"communicators", ArrayOf(report.communicators(), CommunicatorJson)}};
}

}  // namespace

std::string ReportJson(const std::vector<pb::Report>& reports) {
  Json json = JobJson(reports.at(0));
  Json& others = json["other_jobs"] = Json::array();
  for (size_t i = 1; i < reports.size(); ++i) others.push_back(JobJson(reports[i]));
  // Names come from the job and need not be UTF-8.
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace hangsight
