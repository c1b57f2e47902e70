#include "diagnosis/deadlock.h"

#include "diagnosis/evidence.h"

namespace hangsight {
namespace {

bool Due(const Roots::Cycle& cycle, const Patience& patience) {
  if (cycle.tie == Tie::kForced) return true;
  const Duration needed = cycle.tie == Tie::kSeen ? patience.other : patience.absent;
  return std::all_of(cycle.waits.begin(), cycle.waits.end(),
                     [&](const Wait* wait) { return wait->lasted() >= needed; });
}

// One for each operation in which ranks of the cycle wait for others of it.
std::map<Place, pb::Link> LinksOf(const Job& job, const Roots::Cycle& cycle, const RankSet& ranks) {
  std::map<Place, std::vector<const Wait*>> by_place;
  for (const Wait* wait : cycle.waits) by_place[wait->place].push_back(wait);
  std::map<Place, pb::Link> links;
  for (auto& [place, waits] : by_place) {
    const auto queued = [](const Wait* wait) { return IsLate(wait->end, wait->place.second); };
    if (!std::all_of(waits.begin(), waits.end(), queued)) std::erase_if(waits, queued);
    pb::Link link = LinkAt(job, waits, ranks);
    if (!link.awaited().empty()) links.emplace(place, std::move(link));
  }
  return links;
}

}  // namespace

std::vector<pb::Finding> FindDeadlocks(const Job& job, Stalls& stalls, const Roots& roots,
                                       const Patience& patience) {
  std::vector<pb::Finding> findings;
  for (const Roots::Cycle& cycle : roots.cycles) {
    if (cycle.waits.empty() || !Due(cycle, patience)) continue;
    RankSet ranks;
    for (const RankView* rank : cycle.awaited) ranks.insert(rank->number);
    std::vector<std::pair<Place, pb::Link>> links;
    for (auto& link : LinksOf(job, cycle, ranks)) links.emplace_back(std::move(link));
    std::stable_sort(links.begin(), links.end(), [](const auto& a, const auto& b) {
      return std::pair(a.second.ranks(0), a.second.communicator()) <
             std::pair(b.second.ranks(0), b.second.communicator());
    });

    const Place& shown = links.empty() ? cycle.waits.front()->place : links.front().first;
    pb::Finding finding = FindingAt(job, shown, pb::Finding::DEADLOCK);
    finding.set_proven(cycle.tie == Tie::kForced);
    for (auto& [place, link] : links) *finding.add_cycle() = std::move(link);
    // These are the ranks that wait, unless one thread drives several GPUs.
    AddCulprits(finding, cycle.awaited);
    for (const Wait* wait : cycle.waits) {
      finding.set_blind_spots(finding.blind_spots() | wait->end.member->blind_spots);
    }
    // Any of its ranks could as well be busy elsewhere, and then the others are innocent.
    if (cycle.tie == Tie::kGuessed) {
      finding.set_waits_unseen(true);
      finding.mutable_suspects()->Swap(finding.mutable_culprits());
    }
    Account(finding, stalls, cycle.waits);
    findings.push_back(std::move(finding));
  }
  return Merged(std::move(findings));
}

}  // namespace hangsight
