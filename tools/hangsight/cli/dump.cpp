#include "cli/dump.h"

#include <unistd.h>

#include <fstream>
#include <iostream>

#include "cli/live.h"
#include "hangsight/settings.h"
#include "model/findings.h"
#include "report/json.h"
#include "report/saved.h"
#include "report/text.h"

namespace hangsight {
namespace {

std::vector<pb::Report> Look(const std::optional<std::string>& target) {
  if (!target) return LocalJobs();
  if (target->empty()) throw std::runtime_error("the target is an empty string");
  const auto address = ParseHostPort(Trim(*target));
  if (std::error_code ignored; address && !std::filesystem::exists(*target, ignored)) {
    const std::string token = ReadSettings(SettingEntries(environ)).settings.token;
    if (token.empty()) {
      throw std::runtime_error("to ask " + Printable(*target) +
                               ", set HANGSIGHT_TOKEN to the job's token, or to the key that "
                               "hangsight token prints on one of its nodes");
    }
    return RemoteJobs(*address, token);
  }
  LoadedReport loaded = LoadReport(*target);
  for (const std::string& problem : loaded.problems) {
    std::cerr << "hangsight: " << problem << "; using another node's copy\n";
  }
  return {std::move(loaded.report)};
}

std::string Render(const std::vector<pb::Report>& reports, const std::string& format) {
  if (format == "json") return ReportJson(reports);
  std::string text;
  for (const pb::Report& report : reports) text += (text.empty() ? "" : "\n") + ReportText(report);
  return text;
}

void Write(const std::string& text, const std::string& path) {
  const bool to_file = !path.empty() && path != "-";
  if (to_file && path.ends_with(".hangsight")) {
    throw std::runtime_error("will not write to " + Printable(path) +
                             ": that ending is for saved reports");
  }
  std::ofstream file;
  if (to_file) file.open(path, std::ios::binary);
  if (!((to_file ? file : std::cout) << text << std::flush)) {
    throw std::system_error(errno, std::generic_category(),
                            "cannot write to " + (to_file ? Printable(path) : "standard output"));
  }
}

}  // namespace

int Dump(const DumpOptions& options) {
  std::vector<pb::Report> reports = Look(options.target);
  // The job in trouble is the one that the user came for.
  std::stable_sort(reports.begin(), reports.end(), [](const auto& a, const auto& b) {
    return std::pair(HasUnresolved(a), a.ranks_size()) >
           std::pair(HasUnresolved(b), b.ranks_size());
  });
  for (pb::Report& report : reports) {
    auto& findings = *report.mutable_findings();
    std::stable_partition(findings.pointer_begin(), findings.pointer_end(),
                          [](const pb::Finding* finding) { return !finding->resolved(); });
  }
  Write(PrintableLines(Render(reports, options.format)), options.output);
  return HasUnresolved(reports.front()) ? 1 : 0;
}

}  // namespace hangsight
