#include "cli/dump.h"

#include <spdlog/fmt/fmt.h>
#include <spdlog/fmt/ranges.h>
#include <unistd.h>

#include <fstream>
#include <iostream>

#include "cli/colour.h"
#include "cli/live.h"
#include "cli/saved_job.h"
#include "cli/selection.h"
#include "hangsight/settings.h"
#include "model/findings.h"
#include "model/limits.h"
#include "report/html.h"
#include "report/json.h"
#include "report/perfetto.h"
#include "report/text.h"
#include "report/track_text.h"
#include "report/words.h"

namespace hangsight {
namespace {

constexpr unsigned kScreenful = 16;  // Calls.

struct Sight {
  std::vector<pb::Report> reports;
  bool live = true;
  std::set<std::string> hosts_without_file;
};

bool ShowsCalls(const DumpOptions& options) {
  const bool selects = !options.ranks.empty() || !options.communicators.empty();
  return options.calls > 0 || (selects && !options.stacks);
}

pb::Query QueryFor(const DumpOptions& options, const Selection& selection) {
  pb::Query query;
  query.mutable_ranks()->Add(selection.ranks.begin(), selection.ranks.end());
  query.mutable_communicators()->Add(selection.communicators.begin(),
                                     selection.communicators.end());
  query.set_stacks(options.stacks);
  if (ShowsCalls(options)) query.set_calls(kScreenful);
  if (options.format == "perfetto") query.set_calls(kMostCallsInATrack);
  if (options.calls > 0) query.set_calls(options.calls);
  return query;
}

std::vector<pb::Report> JobsAt(const std::string& target, const HostPort& address,
                               const pb::Query& query) {
  const std::string token = ReadSettings(SettingEntries(environ)).settings.token;
  if (token.empty()) {
    throw std::runtime_error("to ask " + Printable(target) +
                             ", set HANGSIGHT_TOKEN to the job's token, or to the key that "
                             "hangsight token prints on one of its nodes");
  }
  return RemoteJobs(address, token, query);
}

Sight LookAtSaved(const std::vector<std::string>& targets) {
  try {
    SavedJob job = LoadNewestJob({targets.begin(), targets.end()});
    for (const std::string& note : job.notes) std::cerr << "hangsight: " << note << "\n";
    return {{std::move(job.report)}, /*live=*/false, std::move(job.hosts_without_file)};
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(std::string(error.what()) +
                             "; try the path on the job's Details line, on each of its nodes, or "
                             "hangsight dump alone for a live job");
  }
}

Sight Look(const std::vector<std::string>& targets, const pb::Query& query) {
  if (targets.empty()) return {LocalJobs(query)};
  for (const std::string& target : targets) {
    if (target.empty()) {
      throw std::runtime_error("the target is an empty string; leave it out for a live job");
    }
    const auto address = ParseHostPort(Trim(target));
    if (std::error_code ignored; !address || std::filesystem::exists(target, ignored)) continue;
    if (targets.size() == 1) return {JobsAt(target, *address, query)};
    throw std::runtime_error(
        fmt::format("an address must stand alone, unlike in \"{}\"; try hangsight dump {}",
                    fmt::join(targets, " "), target));
  }
  return LookAtSaved(targets);
}

// The job in trouble is the one that the user came for.
void PutTroubleFirst(std::vector<pb::Report>& reports) {
  std::stable_sort(reports.begin(), reports.end(), [](const auto& a, const auto& b) {
    return std::pair(HasUnresolved(a), a.ranks_size()) >
           std::pair(HasUnresolved(b), b.ranks_size());
  });
  for (pb::Report& report : reports) {
    auto& findings = *report.mutable_findings();
    std::stable_partition(findings.pointer_begin(), findings.pointer_end(),
                          [](const pb::Finding* finding) { return !finding->resolved(); });
  }
}

std::string RecentCallsText(const pb::Report& report, const RankSet& untracked, bool live) {
  std::string text = TracksText(report);
  if (!text.empty() && untracked.empty()) return text;
  const std::string whose = untracked.empty() ? "there" : "of " + RanksPhrase(untracked);
  return text + (live ? "\nNo calls " + whose + " have been seen.\n"
                      : "\nNo calls " + whose + " were saved. A live job has them all.\n");
}

std::string StacksSection(const pb::Report& report, bool live) {
  if (!report.stacks().empty()) return "\nStacks\n" + StacksText(report.stacks(), Detail::kFull);
  return live ? "\nNo stacks could be read. hangsight doctor says why.\n"
              : "\nA saved report has only the stacks that its findings show.\n";
}

std::string MissingFilesText(const std::set<std::string>& hosts) {
  if (hosts.empty()) return "";
  return fmt::format("  no file here from {}, which may know more if it was cut off\n",
                     Printable(fmt::format("{}", fmt::join(hosts, ", "))));
}

std::string Render(const Sight& sight, const DumpOptions& options, const RankSet& untracked) {
  if (options.format == "html") return ReportHtml(sight.reports);
  if (options.format == "perfetto") return ReportTrace(sight.reports);
  if (options.format == "json") {
    Json json = ReportDocument(sight.reports);
    json["hosts_without_file"] = sight.hosts_without_file;
    return JsonText(json);
  }
  std::string text;
  for (const pb::Report& report : sight.reports) {
    const bool first = text.empty();
    text += (first ? "" : "\n") + ReportText(report) + MissingFilesText(sight.hosts_without_file);
    if (ShowsCalls(options))
      text += RecentCallsText(report, first ? untracked : RankSet(), sight.live);
    if (options.stacks) text += StacksSection(report, sight.live);
  }
  return PrintableLines(text);
}

bool IsFile(const std::string& output) {
  return !output.empty() && output != "-";
}

void Write(const std::string& text, const std::string& path) {
  const bool to_file = IsFile(path);
  if (to_file && path.ends_with(".hangsight")) {
    throw std::runtime_error("will not write to " + Printable(path) +
                             ": that ending is for saved reports; give -o another name");
  }
  std::ofstream file;
  if (to_file) file.open(path, std::ios::binary);
  if (!((to_file ? file : std::cout) << text << std::flush)) {
    const std::string cause = std::generic_category().message(errno);
    throw std::runtime_error(fmt::format("cannot write to {}: {}; try -o with another path",
                                         to_file ? Printable(path) : "standard output", cause));
  }
}

}  // namespace

int Dump(const DumpOptions& options) {
  const Selection selection{ParseNumbers(options.ranks, "--rank"),
                            ParseNumbers(options.communicators, "--comm")};
  pb::Query query = QueryFor(options, selection);
  Sight sight = Look(options.targets, query);
  PutTroubleFirst(sight.reports);
  // A finding brings the calls around it, which say more than the latest.
  if (options.format == "html" && sight.live && sight.reports.front().tracks().empty()) {
    query.set_calls(kScreenful);
    sight = Look(options.targets, query);
    PutTroubleFirst(sight.reports);
  }
  selection.KeepJobs(sight.reports);
  pb::Report& first = sight.reports.front();
  const RankSet untracked = selection.Narrow(first);
  const std::string text = Render(sight, options, untracked);
  const bool coloured = options.format == "text" && !IsFile(options.output) && WantsColour();
  Write(coloured ? Coloured(text) : text, options.output);
  return HasUnresolved(first) ? 1 : 0;
}

}  // namespace hangsight
