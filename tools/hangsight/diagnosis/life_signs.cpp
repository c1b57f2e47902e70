#include "diagnosis/life_signs.h"

namespace hangsight {
namespace {

// Changes whenever the process gets on with its work, or sets about recovering.
uint64_t ProgressOf(const pb::Process& process) {
  uint64_t progress = 0;
  for (const pb::Member& member : process.members()) {
    const bool aborted = StateOf(member.state()) == journal::State::kAborted;
    // Where no mark tells when a call finishes, that it was made has to do.
    const bool unmarked = member.marked() < member.returned() || member.blind_spots() != 0;
    progress += HashOf(member.serial(), aborted, unmarked ? member.returned() : 0);
    for (const pb::Lane& lane : member.lanes()) progress += lane.finished();
  }
  return progress;
}

uint64_t Growth(uint64_t before, uint64_t after) {
  return after - std::min(before, after);
}

uint64_t BesideLogs(const pb::Writes& before, const pb::Writes& after) {
  return Growth(Growth(before.logged(), after.logged()), Growth(before.written(), after.written()));
}

bool MayBeSaving(const pb::Writes& before, const pb::Writes& after, bool waiting) {
  // More than logs come to. A rank that waits may still save, from another thread or process.
  constexpr uint64_t kBulk = 4 << 20;
  // Not every file system counts what is bound for it, and this also covers pipes and sockets.
  constexpr uint64_t kUnplaced = 64 << 10;
  const uint64_t written = BesideLogs(before, after);
  const uint64_t stored = Growth(before.stored(), after.stored());
  if (waiting) return written >= kBulk || stored >= kBulk;
  return (written > 0 && stored > 0) || written >= kUnplaced || stored >= kBulk ||
         (before.awaiting_disk() && after.awaiting_disk());
}

}  // namespace

void LifeSigns::Update(const Job& job, const Stalls& stalls, Instant now) {
  for (const RankView& rank : job.ranks()) {
    if (!rank.alive()) continue;
    const pb::Process& process = *rank.process;
    const auto [entry, is_new] = by_process_.try_emplace(process.id());
    Signs& signs = entry->second;
    const uint64_t progress = ProgressOf(process);
    if (std::exchange(signs.progress, progress) != progress || is_new) signs.moved_at = now;

    if (!process.has_writes()) continue;
    const pb::Writes& writes = process.writes();
    const bool saving = signs.writes && MayBeSaving(*signs.writes, writes, IsWaiting(rank, stalls));
    if (saving) signs.wrote_at = now;
    if (saving || !signs.writes || BesideLogs(*signs.writes, writes) == 0) signs.writes = writes;
    signs.writes->set_awaiting_disk(writes.awaiting_disk());
  }
}

}  // namespace hangsight
