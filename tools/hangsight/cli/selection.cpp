#include "cli/selection.h"

#include <spdlog/fmt/fmt.h>

#include <charconv>
#include <optional>
#include <sstream>

#include "hangsight/text.h"
#include "model/limits.h"
#include "report/words.h"

namespace hangsight {
namespace {

std::optional<int> NumberIn(std::string_view text) {
  text = Trim(text);
  int number = -1;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const bool whole = error == std::errc() && end == text.data() + text.size();
  return whole && number >= 0 ? std::optional(number) : std::nullopt;
}

template <typename Items, typename Predicate>
void EraseIf(Items& items, Predicate unwanted) {
  items.erase(std::remove_if(items.begin(), items.end(), unwanted), items.end());
}

// Empty if the job has them all.
std::string LackIn(const pb::Report& report, const Selection& selection) {
  const RankSet known = SetOf(report.ranks());
  for (const int rank : selection.ranks) {
    if (known.contains(rank)) continue;
    return fmt::format("the job has no rank {}; try --rank with some of {}", rank, Ranges(known));
  }
  for (const int communicator : selection.communicators) {
    if (communicator < report.communicators_size()) continue;
    return fmt::format(
        "the job has no communicator {}; it has {}, which hangsight dump lists without --comm",
        communicator, report.communicators_size());
  }
  return "";
}

}  // namespace

RankSet ParseNumbers(const std::vector<std::string>& lists, const std::string& option) {
  RankSet numbers;
  for (const std::string& list : lists) {
    std::istringstream parts(list + ",");
    for (std::string part; std::getline(parts, part, ',');) {
      const size_t dash = part.find('-');
      const auto first = NumberIn(part.substr(0, dash));
      const auto last = dash == std::string::npos ? first : NumberIn(part.substr(dash + 1));
      if (!first || !last || *last < *first) {
        throw std::runtime_error(
            fmt::format("cannot read \"{}\"; write {} 2, or {} 0,4-7", list, option, option));
      }
      for (int64_t number = *first; number <= *last; ++number) {
        numbers.insert(static_cast<int>(number));
        if (numbers.size() <= kMostRanksInDetail) continue;
        throw std::runtime_error(
            fmt::format("{} takes at most {} at a time; leave it out for a sample", option,
                        kMostRanksInDetail));
      }
    }
  }
  return numbers;
}

void Selection::KeepJobs(std::vector<pb::Report>& reports) const {
  const std::string lack = LackIn(reports.front(), *this);
  std::erase_if(reports,
                [this](const pb::Report& report) { return !LackIn(report, *this).empty(); });
  if (reports.empty()) throw std::runtime_error(lack);
}

RankSet Selection::Narrow(pb::Report& report) const {
  EraseIf(*report.mutable_tracks(), [&](const pb::Track& track) {
    return !(ranks.empty() || ranks.contains(track.rank())) ||
           !(communicators.empty() || communicators.contains(track.communicator()));
  });
  RankSet untracked = ranks;
  for (const pb::Track& track : report.tracks()) untracked.erase(track.rank());
  return untracked;
}

}  // namespace hangsight
