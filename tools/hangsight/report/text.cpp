#include "report/text.h"

#include <spdlog/fmt/fmt.h>

#include <vector>

#include "hangsight/text.h"
#include "report/actions_text.h"
#include "report/advice_wording.h"
#include "report/calls_text.h"
#include "report/reasons_text.h"
#include "report/stacks_text.h"
#include "report/summary.h"
#include "report/table.h"
#include "report/words.h"

namespace hangsight {
namespace {

constexpr int kMaxCommunicators = 16;
constexpr int kLargeGrid = 64;  // In both ranks and communicators.
constexpr size_t kMaxSizes = 4;

// What sets some ranks apart, and the first error.
std::string Leads(const pb::Finding& finding) {
  std::vector<Row> rows;
  for (const pb::Trait& trait : finding.traits()) {
    const std::string value = Printable(trait.value());
    const bool setting = trait.name().find('_') != std::string::npos;
    rows.emplace_back(SetOf(trait.ranks()),
                      Printable(trait.name()) + (setting && value != "unset" ? "=" : " ") + value);
  }
  const bool claimed = finding.init_fault() == pb::Finding::CLAIMED_TWICE;
  std::string text =
      rows.empty() ? "" : (claimed ? "  claims\n" : "  ranks differ in\n") + Table(rows);
  if (finding.has_error() && finding.init_fault() != pb::Finding::FAILED) {
    text += fmt::format("  First error, on rank {}: {}\n", finding.error().rank(),
                        ErrorPhrase(finding.error().result(), finding.error().text()));
  }
  return text;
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
  if (state == journal::State::kInitFailed)
    return "init failed: " + ErrorPhrase(standing.init_result(), standing.init_error());
  if (state == journal::State::kInitialising) return "initialising";
  std::string text = Counted(standing.collectives(), "collective");
  if (standing.sends() > 0) text += ", " + Counted(standing.sends(), "send");
  if (standing.receives() > 0) text += ", " + Counted(standing.receives(), "receive");
  if (standing.unfinished() > 0) text += fmt::format(", {} unfinished", standing.unfinished());
  if (state != journal::State::kReady) text += fmt::format("; {}", StateName(state));
  return text;
}

std::string TempoText(const pb::Communicator& communicator) {
  if (!communicator.has_tempo()) return "";
  const pb::Tempo& tempo = communicator.tempo();
  std::string text = fmt::format("    {:.{}f} calls/s on each rank", tempo.calls_per_s(),
                                 tempo.calls_per_s() < 10 ? 1 : 0);
  if (tempo.lateness() == 0) text += "; no rank lags";
  if (tempo.lateness() > 0) {
    text += fmt::format("; rank {} is slowest: the others wait {:.0f}% of the time more",
                        tempo.slowest(), 100 * tempo.lateness());
  }
  return text + "\n";
}

// A few of a grid's many communicators would tell little, so all but the largest are only counted.
std::string CommunicatorsBySize(const pb::Report& report) {
  struct Count {
    int all = 0;
    int unfinished = 0;
  };
  std::map<int, Count, std::greater<>> by_size;
  for (int i = 1; i < report.communicators_size(); ++i) {
    const auto& standings = report.communicators(i).standings();
    Count& count = by_size[report.communicators(i).size()];
    ++count.all;
    count.unfinished += std::any_of(standings.begin(), standings.end(),
                                    [](auto& one) { return one.unfinished() > 0; })
                            ? 1
                            : 0;
  }
  std::string text =
      fmt::format("  and {} more, which --format json lists\n", report.communicators_size() - 1);
  if (by_size.size() > kMaxSizes) return text;
  for (const auto& [size, count] : by_size) {
    text += fmt::format("    {} of {}, {} with unfinished calls\n", count.all,
                        Counted(size, "rank"), count.unfinished);
  }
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
        Table(rows) + TempoText(communicator));
    if (std::min(report.communicators_size(), report.ranks_size()) > kLargeGrid)
      return text + CommunicatorsBySize(report);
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

std::string FindingText(const pb::Finding& finding, Detail detail) {
  std::string text = Headline(finding) + ReasonsText(finding) + CallsText(finding) + Leads(finding);
  if (!finding.resolved()) text += StacksText(finding.stacks(), detail);
  RankSet victims = SetOf(finding.victims());
  for (const pb::Rank& culprit : Blamed(finding)) victims.erase(culprit.number());
  if (!victims.empty() && !finding.resolved() && !finding.failed_first()) {
    text += fmt::format("  Left as victims: {}.\n", RanksPhrase(victims));
  }
  return text + NotObserved(finding);
}

std::string AdviceText(const pb::Advice& advice) {
  const Wording wording = WordingOf(advice);
  return fmt::format("hangsight: advice: {}\n{}", wording.summary, wording.lines);
}

std::string ReportText(const pb::Report& report) {
  std::string text;
  for (const pb::Finding& finding : report.findings()) {
    text += FindingText(finding, Detail::kFull) + "\n";
  }
  for (const pb::Advice& advice : report.advice()) text += AdviceText(advice) + "\n";
  std::set<std::string> hosts;
  for (const pb::Rank& rank : report.ranks()) hosts.insert(rank.host());
  text += fmt::format("Job{}{}: {} on {}{}\n", report.name().empty() ? "" : " ",
                      Printable(report.name()), Counted(report.ranks_size(), "rank"),
                      Counted(hosts.size(), "node"), IsBlank(report) ? ", no findings" : "");
  return text + ActionsTakenText(report) + Communicators(report) + Departures(report);
}

}  // namespace hangsight
