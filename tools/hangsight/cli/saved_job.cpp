#include "cli/saved_job.h"

#include <optional>

#include "diagnosis/history.h"
#include "diagnosis/revision.h"
#include "hangsight/text.h"
#include "model/findings.h"
#include "report/saved.h"
#include "watcher/crowd.h"

namespace hangsight {
namespace {

namespace fs = std::filesystem;

struct SavedFile {
  fs::path path;
  bool named = false;  // By the user, rather than found in a directory.
  std::string problem;
  // The time in the report decides, since copying files changes theirs.
  std::pair<int64_t, uint64_t> recency;
  std::set<uint64_t> processes;
  std::optional<pb::Report> kept;  // A pipe cannot be read again.
};

// Ranks beyond a cut are in a report only as its culprits.
std::vector<const pb::Rank*> RanksIn(const pb::Report& report) {
  std::vector<const pb::Rank*> ranks;
  for (const pb::Rank& rank : report.ranks()) ranks.push_back(&rank);
  for (const pb::Finding& finding : report.findings()) {
    for (const pb::Rank& rank : finding.culprits()) {
      if (rank.process() != 0) ranks.push_back(&rank);
    }
  }
  return ranks;
}

// Nodes that were cut off from each other have each their own story. The one that was revised most
// knows best what has ended.
pb::Report MergedReport(std::vector<pb::Report> reports) {
  std::stable_sort(reports.begin(), reports.end(),
                   [](const auto& a, const auto& b) { return a.revision() > b.revision(); });
  History history(reports.front());
  for (size_t i = 1; i < reports.size(); ++i) history.Absorb(History(reports[i]));
  pb::Report merged = history.report();
  // A rank's being late once must not pass for its death.
  for (const pb::Report& report : reports) {
    for (const pb::Finding& finding : report.findings()) {
      const auto covers = [&](const pb::Finding& known) {
        return known.id() == finding.id() || (!known.resolved() && Same(known, finding));
      };
      if (!finding.resolved() &&
          std::none_of(merged.findings().begin(), merged.findings().end(), covers)) {
        *merged.add_findings() = finding;
      }
    }
  }
  return merged;
}

std::vector<SavedFile> FilesOf(const std::vector<fs::path>& targets) {
  std::vector<SavedFile> files;
  for (const fs::path& target : targets) {
    const auto refuse = [&](const std::string& why) {
      throw std::runtime_error(Printable(target.string()) + why);
    };
    std::error_code ignored;
    const fs::file_status status = fs::status(target, ignored);
    if (status.type() == fs::file_type::not_found) refuse(" does not exist");
    if (!fs::is_directory(status)) {
      files.push_back({target, /*named=*/true});
      continue;
    }
    const std::vector<fs::path> found = ReportsBelow(target);
    if (found.empty() && targets.size() == 1)
      refuse(" is empty of reports: it has no .hangsight file");
    for (const fs::path& path : found) files.push_back({path});
  }
  if (files.empty()) throw std::runtime_error("none of those directories has a .hangsight file");
  return files;
}

// An older job must not pass for the newest, whose files may all be damaged.
fs::path DirectoryOfLatest(const std::vector<SavedFile>& files) {
  const auto order = [](const SavedFile& file) {
    std::error_code ignored;
    return std::pair(fs::last_write_time(file.path, ignored), file.path);
  };
  return std::max_element(files.begin(), files.end(),
                          [&](auto& a, auto& b) { return order(a) < order(b); })
      ->path.parent_path();
}

std::set<std::string> HostsWithoutFile(const pb::Report& report,
                                       const std::vector<fs::path>& read) {
  std::map<uint64_t, std::string> nodes;
  for (const pb::Rank* rank : RanksIn(report)) nodes.emplace(rank->node(), rank->host());
  std::set<std::string> hosts;
  // Only a few nodes of a crowd save anything.
  if (IsCrowd(nodes.size())) return hosts;
  std::set<std::string> with_file;
  for (const auto& [node, host] : nodes) {
    const auto own = [id = node](const fs::path& file) { return IsFileOfNode(file, id); };
    (std::any_of(read.begin(), read.end(), own) ? with_file : hosts).insert(host);
  }
  // A host can have had several watchers, and files that were renamed tell nothing.
  std::erase_if(hosts, [&](auto& host) { return with_file.empty() || with_file.contains(host); });
  return hosts;
}

}  // namespace

SavedJob LoadNewestJob(const std::vector<fs::path>& targets) {
  std::vector<SavedFile> files = FilesOf(targets);
  const fs::path latest = DirectoryOfLatest(files);
  const SavedFile* newest = nullptr;
  for (SavedFile& file : files) {
    try {
      pb::Report report = LoadFile(file.path);
      file.recency = {report.found_at_ms(), report.revision()};
      for (const pb::Rank* rank : RanksIn(report)) file.processes.insert(rank->process());
      if (file.named) file.kept = std::move(report);
      if (newest == nullptr || file.recency > newest->recency) newest = &file;
    } catch (const std::runtime_error& error) {
      file.problem = error.what();
    }
  }
  const auto in_latest = [&](const SavedFile& file) { return file.path.parent_path() == latest; };
  const auto usable = [&](const SavedFile& file) {
    return in_latest(file) && file.problem.empty();
  };
  if (newest == nullptr || std::none_of(files.begin(), files.end(), usable)) {
    throw std::runtime_error(std::find_if(files.begin(), files.end(), in_latest)->problem);
  }

  SavedJob job;
  std::vector<pb::Report> reports;
  std::vector<fs::path> read;
  for (SavedFile& file : files) {
    if (!file.problem.empty()) {
      if (!file.named && !in_latest(file)) continue;
      job.notes.push_back(file.problem +
                          (file.named ? "; it is left out" : "; using another node's copy"));
    } else if (&file == newest || Overlap(file.processes, newest->processes)) {
      read.push_back(file.path);
      reports.push_back(file.kept ? std::move(*file.kept) : LoadFile(file.path));
    } else if (file.named) {
      job.notes.push_back(Printable(file.path.string()) +
                          " is of an earlier job; dump it by itself");
    }
  }
  job.report = MergedReport(std::move(reports));
  if (files.size() > 1 || !files[0].named)
    job.hosts_without_file = HostsWithoutFile(job.report, read);
  return job;
}

}  // namespace hangsight
