#include "watcher/announcer.h"

#include <spdlog/fmt/fmt.h>

#include <thread>
#include <utility>

#include "hangsight/signature.h"
#include "hangsight/text.h"
#include "model/findings.h"
#include "report/actions_text.h"
#include "report/saved.h"
#include "report/text.h"
#include "report/words.h"

namespace hangsight {
namespace {

using pb::Finding;

// A stalled network filesystem may be the very reason for the hang.
constexpr Duration kTimeToSave = std::chrono::milliseconds(250);

std::string NotSaved(const Announcer::Origin& origin, const std::string& error) {
  return fmt::format("Not saved: cannot write to {} ({}). Set HANGSIGHT_DIR.\n",
                     Printable(origin.directory.string()), error);
}

std::string Details(const Announcer::Origin& origin, const pb::Report& report,
                    const std::string& save_error) {
  if (!save_error.empty()) return "  " + NotSaved(origin, save_error);
  return fmt::format("  Details: hangsight dump {}   (on {})\n",
                     ShellQuoted(JobDirectory(origin.directory, report).string()),
                     Printable(origin.host));
}

std::string Verdict(const pb::Report& report, const std::string& details) {
  std::vector<const Finding*> open;
  for (const Finding& finding : report.findings()) {
    if (!finding.resolved()) open.push_back(&finding);
  }
  // Launchers show only the first line, which has to be why the job ended.
  std::stable_partition(open.begin(), open.end(), [](auto* one) { return !one->completed(); });
  for (const pb::Action& action : report.actions()) {
    if (action.targets().empty()) continue;
    std::stable_partition(open.begin(), open.end(),
                          [&](const Finding* one) { return one->id() == action.finding(); });
  }
  std::string text;
  for (const Finding* one : open) text += text.empty() ? FindingText(*one) : Headline(*one);
  if (text.empty()) return text;
  // A NaN that the job never got over is likely to be why a rank left.
  const auto nan = std::find_if(report.advice().begin(), report.advice().end(), [](auto& advice) {
    return advice.has_nonfinite() && !advice.nonfinite().recovered();
  });
  if (nan != report.advice().end()) text += AdviceText(*nan);
  return text + ActionsTakenText(report) + details;
}

}  // namespace

void Announcer::OnReport(const pb::Report& report) {
  unsaved_[report.id()] = unprinted_[report.id()] = report;
  if (impatience_ == nullptr) impatience_ = loop_.After(kTimeToSave, [this] { PrintAll(""); });
  if (!saving_) SaveNext();
}

void Announcer::SaveNext() {
  saving_ = true;
  std::thread([this, reports = std::exchange(unsaved_, {})] {
    std::string error;
    try {
      const std::string node = fmt::format("{}-{:08x}", origin_.host, origin_.node >> 32);
      for (const auto& [id, report] : reports) SaveReport(origin_.directory, node, report);
    } catch (const std::system_error& failure) {
      error = failure.code().message();
    }
    loop_.Post([this, error] {
      saving_ = false;
      if (!unsaved_.empty()) return SaveNext();
      // A slow save can fail after its path has been printed.
      if (unprinted_.empty() && !error.empty()) {
        console_.Print("hangsight: " + NotSaved(origin_, error));
      }
      PrintAll(error);
    });
  }).detach();
}

void Announcer::PrintAll(const std::string& save_error) {
  impatience_ = nullptr;
  for (const auto& [id, report] : std::exchange(unprinted_, {})) {
    const std::string details = Details(origin_, report, save_error);
    ProcessSet processes;
    for (const pb::Rank& rank : report.ranks()) {
      if (rank.node() == origin_.node) processes.insert(rank.process());
    }
    const std::string verdict = PrintableLines(Verdict(report, details));
    console_.SetVerdict(id, verdict);
    console_.Print(NewsIn(report, details), std::move(processes));
    announced_(report, verdict);
  }
}

std::string Announcer::NewsIn(const pb::Report& report, const std::string& details) {
  std::string text;
  bool reported = false;
  for (const Finding& finding : report.findings()) {
    uint32_t& printed = news_printed_[HashOf(report.id(), finding.id())];
    if (printed >= finding.news_count()) continue;
    const bool first = std::exchange(printed, finding.news_count()) == 0;
    const bool in_full = !finding.resolved() && (first || finding.news() == Finding::REPORT);
    const bool ours = finding.speaker() == origin_.node;
    text += in_full && ours ? FindingText(finding) : Headline(finding);
    reported |= in_full;
  }
  for (const pb::Action& action : report.actions()) {
    const bool ours = !action.targets().empty() || action.speaker() == origin_.node;
    if (actions_printed_.insert(HashOf(report.id(), action.id())).second && ours) {
      text += ActionLine(action, /*alone=*/text.empty());
    }
  }
  for (const pb::Advice& advice : report.advice()) {
    uint32_t& printed = news_printed_[HashOf(report.id(), advice.id())];
    if (printed >= advice.news_count()) continue;
    printed = advice.news_count();
    if (advice.speaker() != origin_.node) continue;
    text += AdviceText(advice);
    reported = true;
  }
  return reported ? text + details : text;
}

}  // namespace hangsight
