#include "report/text.h"

#include <spdlog/fmt/fmt.h>

#include <vector>

#include "hangsight/text.h"
#include "report/summary.h"
#include "report/words.h"

namespace hangsight {
namespace {

using Row = std::pair<RankSet, std::string>;

constexpr size_t kMaxRows = 12;
constexpr int kMaxCommunicators = 16;

std::string Table(const std::vector<Row>& rows) {
  const size_t shown = std::min(rows.size(), kMaxRows);
  size_t width = 1;
  for (size_t i = 0; i < shown; ++i) width = std::max(width, Ranges(rows[i].first).size());
  std::string text;
  for (size_t i = 0; i < shown; ++i) {
    const auto& [ranks, what] = rows[i];
    text += fmt::format("    {:5} {:{}}   {}\n", ranks.size() == 1 ? "rank" : "ranks",
                        Ranges(ranks), width, what);
  }
  if (shown < rows.size()) text += "    and " + Counted(rows.size() - shown, "more group") + "\n";
  return text;
}

std::string GroupTable(const pb::Finding& finding) {
  size_t width = 1;
  for (const pb::Group& group : finding.groups()) {
    if (group.has_call()) width = std::max(width, OpName(OpOf(group.call().op())).size());
  }
  std::vector<Row> rows;
  for (const pb::Group& group : finding.groups()) {
    const Signature call = SignatureOf(group.call());
    std::string what;
    if (finding.at_or_before()) {
      what = fmt::format("history {}", rows.size() + 1);
    } else if (group.has_call()) {
      what = IsBarrier(call.op) ? std::string(OpName(call.op))
                                : fmt::format("{:{}}  {}", OpName(call.op), width, Arguments(call));
    } else if (group.made() >= finding.seq()) {
      what = "called, with arguments that are not known";
    } else {
      what = group.made() == 0 ? "not called, nor any before it"
                               : fmt::format("not called; got as far as #{}", group.made());
    }
    rows.emplace_back(SetOf(group.ranks()), what);
  }
  return Table(rows);
}

std::string NotObserved(const pb::Finding& finding) {
  std::string text;
  for (const Unobserved& unobserved : UnobservedIn(finding)) {
    text += (text.empty() ? "  Not observed: " : "; ") + unobserved.phrase;
  }
  return text + (text.empty() ? "" : ".\n");
}

std::string StandingText(const pb::Standing& standing) {
  const journal::State state = StateOf(standing.state());
  if (state == journal::State::kInitFailed) return "init failed: " + InitFailure(standing);
  if (state == journal::State::kInitialising) return "initialising";
  std::string text = Counted(standing.collectives(), "collective");
  if (standing.sends() > 0) text += ", " + Counted(standing.sends(), "send");
  if (standing.receives() > 0) text += ", " + Counted(standing.receives(), "receive");
  if (standing.unfinished() > 0) text += fmt::format(", {} unfinished", standing.unfinished());
  if (state != journal::State::kReady) text += fmt::format("; {}", StateName(state));
  return text;
}

std::string Communicators(const pb::Report& report) {
  std::string text;
  int shown = 0;
  for (const pb::Communicator& communicator : report.communicators()) {
    if (shown++ == kMaxCommunicators) {
      return text + fmt::format("  and {} more, which --format json lists\n",
                                report.communicators_size() - kMaxCommunicators);
    }
    std::vector<Row> rows;
    for (const pb::Standing& standing : communicator.standings()) {
      rows.emplace_back(SetOf(standing.ranks()), StandingText(standing));
    }
    text += fmt::format(
        "  {}\n{}",
        CommunicatorPhrase(communicator.number(), communicator.name(), communicator.size()),
        Table(rows));
  }
  return text;
}

std::string Departures(const pb::Report& report) {
  std::map<std::string, RankSet> by_way;
  for (const pb::Rank& rank : report.ranks()) {
    if (rank.has_departure()) by_way[HowItLeft(rank.departure())].insert(rank.number());
  }
  std::vector<Row> rows;
  rows.reserve(by_way.size());
  for (const auto& [way, ranks] : by_way) {
    rows.emplace_back(ranks, way.starts_with("was ") ? way.substr(4) : way);
  }
  return rows.empty() ? "" : "  no longer running\n" + Table(rows);
}

}  // namespace

std::string Headline(const pb::Finding& finding) {
  return fmt::format("hangsight: {}{}\n", finding.resolved() ? "resolved: " : "", Summary(finding));
}

std::string FindingText(const pb::Finding& finding) {
  std::string text = Headline(finding);
  text += fmt::format("  {}, {}\n",
                      CommunicatorPhrase(finding.communicator(), finding.communicator_name(),
                                         finding.communicator_size()),
                      OperationPhrase(finding));
  text += GroupTable(finding);
  if (!finding.victims().empty() && !finding.resolved()) {
    text += fmt::format("  Left as victims: {}.\n", RanksPhrase(SetOf(finding.victims())));
  }
  return text + NotObserved(finding);
}

std::string ReportText(const pb::Report& report) {
  std::string text;
  for (const pb::Finding& finding : report.findings()) text += FindingText(finding) + "\n";
  std::set<std::string> hosts;
  for (const pb::Rank& rank : report.ranks()) hosts.insert(rank.host());
  text +=
      fmt::format("Job{}{}: {} on {}{}\n", report.name().empty() ? "" : " ",
                  Printable(report.name()), Counted(report.ranks_size(), "rank"),
                  Counted(hosts.size(), "node"), report.findings().empty() ? ", no findings" : "");
  return text + Communicators(report) + Departures(report);
}

}  // namespace hangsight
