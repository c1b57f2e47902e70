// Small questions about findings and reports.
#pragma once

#include <algorithm>
#include <set>
#include <tuple>

#include "model/rank_set.h"
#include "model/report.pb.h"

namespace hangsight {

using RankList = google::protobuf::RepeatedField<int32_t>;

inline RankSet SetOf(const RankList& ranks) {
  return {ranks.begin(), ranks.end()};
}

// Keeps the list sorted and free of repeats.
inline void AddRanks(RankList& list, RankSet ranks) {
  ranks.insert(list.begin(), list.end());
  list.Clear();
  list.Reserve(static_cast<int>(ranks.size()));
  for (const int rank : ranks) list.AddAlreadyReserved(rank);
}

using Ranks = google::protobuf::RepeatedPtrField<pb::Rank>;

inline RankSet SetOf(const Ranks& ranks) {
  RankSet numbers;
  for (const pb::Rank& rank : ranks) numbers.insert(rank.number());
  return numbers;
}

// Of its symptom, if it has a divergence.
inline RankSet CulpritsOf(const pb::Finding& finding) {
  return SetOf(finding.culprits());
}

// The culprits that users are shown.
inline const Ranks& Blamed(const pb::Finding& finding) {
  return finding.has_divergence() ? finding.divergence().culprits() : finding.culprits();
}

inline bool IsMismatch(const pb::Finding& finding) {
  return finding.kind() == pb::Finding::MISMATCH;
}

inline bool IsDeparture(const pb::Finding& finding) {
  return finding.kind() == pb::Finding::GONE || finding.kind() == pb::Finding::TEARDOWN;
}

inline bool CulpritsHaveLeft(const pb::Finding& finding) {
  const auto left = [](const pb::Rank& rank) { return rank.has_departure(); };
  return !finding.culprits().empty() &&
         std::all_of(finding.culprits().begin(), finding.culprits().end(), left);
}

// Whether all that it shows is a long wait, which may be legal.
inline bool IsLongWait(const pb::Finding& finding) {
  if (finding.kind() == pb::Finding::INIT) {
    return finding.init_fault() == pb::Finding::STALLED ||
           (finding.init_fault() == pb::Finding::NOT_JOINED && !CulpritsHaveLeft(finding));
  }
  return !IsMismatch(finding) && !IsDeparture(finding) && !finding.proven();
}

template <typename Set>
bool Overlap(const Set& a, const Set& b) {
  return std::any_of(a.begin(), a.end(), [&](const auto& item) { return b.contains(item); });
}

template <typename Set>
bool Includes(const Set& whole, const Set& part) {
  return std::includes(whole.begin(), whole.end(), part.begin(), part.end());
}

// Whether some rank is waiting now, rather than having left while it waited.
inline bool HasLiveWaiter(const pb::Finding& finding) {
  return !Includes(SetOf(finding.victims()), SetOf(finding.waiting()));
}

// Whether the wait that it describes could still end.
inline bool MayChange(const pb::Finding& finding) {
  return !finding.resolved() && !finding.completed() && !finding.at_or_before();
}

// Whether it was done to ranks, rather than only announced or put off.
inline bool WasTaken(const pb::Action& action) {
  return !action.targets().empty();
}

// The node of the first rank that is alive to print, preferably one of `waiting`.
inline uint64_t Speaker(const pb::Report& report, const RankSet& waiting = {}) {
  const auto unfit = [&](const pb::Rank& rank) {
    return std::tuple(rank.has_departure(), !waiting.contains(rank.number()), rank.number());
  };
  const auto best = std::min_element(report.ranks().begin(), report.ranks().end(),
                                     [&](auto& a, auto& b) { return unfit(a) < unfit(b); });
  return best != report.ranks().end() ? best->node() : 0;
}

// Whether it has nothing to print or save.
inline bool IsBlank(const pb::Report& report) {
  return report.findings().empty() && report.advice().empty();
}

inline bool AnyoneAlive(const pb::Report& report) {
  return std::any_of(report.ranks().begin(), report.ranks().end(),
                     [](const pb::Rank& rank) { return !rank.has_departure(); });
}

inline bool HasUnresolved(const pb::Report& report) {
  return std::any_of(report.findings().begin(), report.findings().end(),
                     [](const pb::Finding& finding) { return !finding.resolved(); });
}

}  // namespace hangsight
