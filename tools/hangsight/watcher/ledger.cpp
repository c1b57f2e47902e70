#include "watcher/ledger.h"

namespace hangsight {
namespace {

constexpr size_t kHashesPerChannel = 512;
constexpr size_t kDifferencesPerChannel = 1024;
constexpr size_t kRoutineConflicts = 4;
constexpr uint64_t kSearchedCalls = 4096;
constexpr size_t kManyChannels = 4096;
constexpr size_t kChannelsBetweenPrunings = 1024;

}  // namespace

pb::Focus CallsUpTo(const pb::ChannelId& channel, uint64_t seq) {
  pb::Focus focus;
  *focus.mutable_channel() = channel;
  focus.set_first(seq - std::min(seq, kSearchedCalls) + 1);
  focus.set_last(seq);
  return focus;
}

std::optional<Ledger::Conflict> Ledger::Record(const pb::Checkpoints& checkpoints, Instant now) {
  const auto [place, is_new_channel] = pages_.try_emplace(Channel::Of(checkpoints.channel()));
  Page& page = place->second;
  page.written_at = now;
  // A healthy job can make communicators for ever, and never be pulled.
  if (is_new_channel && pages_.size() % kChannelsBetweenPrunings == 0) Prune(now);
  std::optional<uint64_t> conflict_at;
  const bool routine = page.differences.size() >= kRoutineConflicts;
  for (int i = 0; i < std::min(checkpoints.seqs_size(), checkpoints.hashes_size()); ++i) {
    const uint64_t seq = checkpoints.seqs(i);
    const auto [entry, is_new] = page.hash_at.emplace(seq, checkpoints.hashes(i));
    const uint64_t difference = entry->second - checkpoints.hashes(i);
    if (is_new) page.arrival_order.push_back(seq);
    // Its sign depends on who reported first.
    if (difference != 0 && page.differences.insert(std::min(difference, -difference)).second) {
      conflict_at = conflict_at.value_or(seq);
    }
  }
  for (; page.arrival_order.size() > kHashesPerChannel; page.arrival_order.pop_front()) {
    page.hash_at.erase(page.arrival_order.front());
  }
  while (page.differences.size() > kDifferencesPerChannel) {
    page.differences.erase(page.differences.begin());
  }
  if (!conflict_at) return std::nullopt;

  Conflict conflict{CallsUpTo(checkpoints.channel(), *conflict_at), routine};
  // An earlier mismatch among the calls would hide this one.
  if (page.last_conflict < *conflict_at) {
    conflict.calls.set_first(std::max(conflict.calls.first(), page.last_conflict + 1));
    page.last_conflict = *conflict_at;
  }
  return conflict;
}

void Ledger::Prune(Instant now) {
  if (pages_.size() <= kManyChannels) return;
  std::erase_if(pages_, [now](const auto& entry) {
    return now - entry.second.written_at > std::chrono::seconds(30);
  });
}

}  // namespace hangsight
