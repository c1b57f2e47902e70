#include "watcher/process_log.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <set>

#include "watcher/journal_fields.h"

namespace hangsight {
namespace {

using namespace std::chrono_literals;

constexpr size_t kCallsPerLane = 8192;
constexpr size_t kMinCallsPerLane = 16;
constexpr size_t kCallsPerProcess = 65536;
constexpr size_t kMaxLanes = 65536;
constexpr size_t kClosedKept = 256;

// By then nobody will ask what led up to a departure.
constexpr Duration kDetailKept = 15s;

// A writer that takes longer over one record is stopped, or has been killed.
constexpr Duration kGapPatience = 100ms;

}  // namespace

std::shared_ptr<const journal::Journal> MapJournal(int fd) {
  // A file that could shrink would kill us with SIGBUS.
  const int seals = fcntl(fd, F_GET_SEALS);
  struct stat status {};
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstat(fd, &status) != 0 ||
      status.st_size != sizeof(journal::Journal)) {
    return nullptr;
  }
  void* memory = mmap(nullptr, sizeof(journal::Journal), PROT_READ, MAP_SHARED, fd, 0);
  if (memory == MAP_FAILED) return nullptr;
  return {static_cast<const journal::Journal*>(memory),
          [memory](const journal::Journal*) { munmap(memory, sizeof(journal::Journal)); }};
}

void ProcessLog::Read(Instant now) {
  if (journal_ == nullptr) {
    if (departure_ && now - Instant(departure_->at_ns()) > kDetailKept) Trim(0);
    return;
  }
  launcher_rank_ = journal_->launcher_rank;
  host_.Read(*journal_, now);
  // Counters first: every call that they count is then among the records.
  ReadSlots(now);
  const bool complete = ReadRecords(now);
  failures_.Read(journal_->failures, now);
  inputs_.Read(journal_->samples, members_, departure_.has_value(), now);
  sites_.Read(journal_->sites);
  for (auto& [serial, member] : members_) {
    member.Reconcile(complete, now);
    if (damaged_) member.blind_spots |= journal::kHistoryOverrun;
  }
  time_.Look(members_, host_, now);
  Trim(kCallsPerProcess);
}

template <typename Entry>
bool ProcessLog::Believe(const Entry& entry, Instant now) {
  const bool plausible = IsPlausible(entry, now);
  damaged_ |= !plausible;
  return plausible;
}

void ProcessLog::ReadSlots(Instant now) {
  const size_t used = std::min<size_t>(journal_->communicators_used, journal::kCommunicators);
  serial_in_slot_.resize(std::max(used, serial_in_slot_.size()));
  for (size_t i = 0; i < used; ++i) ReadSlot(journal_->communicators[i], serial_in_slot_[i], now);

  // The shim reuses the slots of closed communicators, and we forget them then too.
  if (members_.size() <= used + kClosedKept) return;
  const std::set<uint32_t> current(serial_in_slot_.begin(), serial_in_slot_.end());
  std::erase_if(members_, [&](const auto& entry) { return !current.contains(entry.first); });
}

void ProcessLog::ReadSlot(const journal::Communicator& slot, uint32_t& serial, Instant now) {
  const uint64_t version = slot.info.version();
  const auto info = slot.info.Load(version);
  if (!info || info->serial == 0 || !Believe(*info, now)) return;
  const uint32_t blind_spots = slot.blind_spots;
  const bool holds_captures = slot.holds_captures != 0;
  const bool in_abort = slot.in_abort != 0;
  const uint64_t returned = slot.returned;
  const uint64_t marked = slot.marked;
  decltype(MemberLog::barriers_returned) barriers{};
  std::copy(slot.barriers_returned.begin(), slot.barriers_returned.end(), barriers.begin());
  const auto gpu = slot.gpu.Load();
  if (slot.info.version() != version) return;

  if (const uint32_t previous = std::exchange(serial, info->serial); previous != serial) {
    members_.erase(previous);
  }
  MemberLog& member = members_[serial];
  member.info = *info;
  if (gpu && Believe(*gpu, now)) member.gpu = *gpu;
  member.blind_spots = blind_spots;
  member.holds_captures = holds_captures;
  member.in_abort = in_abort;
  member.returned = returned;
  member.marked = marked;
  member.barriers_returned = barriers;
}

bool ProcessLog::ReadRecords(Instant now) {
  size_t lanes = 0;
  for (const auto& [serial, member] : members_) lanes += member.lanes.size();
  bool complete = true;
  for (size_t ring = 0; ring < journal::kRings; ++ring) complete &= ReadRing(ring, lanes, now);
  return complete;
}

bool ProcessLog::ReadRing(size_t ring, size_t& lanes, Instant now) {
  auto& [next, gap_since] = cursors_[ring];
  const std::atomic<uint64_t>& reserved = journal_->records.counts[ring].reserved;
  const uint64_t size = journal::RecordRings::SizeOf(ring);
  const uint64_t end = reserved;
  damaged_ |= end < next || end > kMostCalls;
  if (end - next > size) next = end - std::min(end, size);
  for (; next != end; ++next) {
    const auto record = journal_->records.Load(ring, next);
    if (!record) {
      const bool overwritten = reserved - next > size;
      if (overwritten || departure_) continue;
      gap_since = gap_since.value_or(now);
      if (now - *gap_since < kGapPatience) return false;
      continue;
    }
    gap_since.reset();
    if (!Believe(*record, now)) continue;
    const bool room = lanes < kMaxLanes && members_.size() < 2 * journal::kCommunicators;
    const auto known = members_.find(record->communicator);
    if (!room &&
        (known == members_.end() || !known->second.lanes.contains(LaneOf(record->signature)))) {
      continue;
    }
    MemberLog& member = known != members_.end() ? known->second : members_[record->communicator];
    lanes -= member.lanes.size();
    member.Apply(*record);
    time_.OnCall(member, *record);
    lanes += member.lanes.size();
  }
  gap_since.reset();
  return true;
}

uint64_t ProcessLog::records_read() const {
  uint64_t sum = 0;
  for (const Cursor& cursor : cursors_) sum += cursor.next;
  return sum;
}

void ProcessLog::Trim(size_t budget) {
  const auto kept = [&](size_t limit) {
    size_t calls = 0;
    for (const auto& [serial, member] : members_) {
      for (const auto& [key, lane] : member.lanes) calls += std::min(lane.size(), limit);
    }
    return calls;
  };
  size_t limit = kCallsPerLane;
  while (limit > kMinCallsPerLane && kept(limit) > budget) limit /= 2;
  for (auto& [serial, member] : members_) {
    for (auto& [key, lane] : member.lanes) lane.Trim(limit, member.marked);
  }
}

void ProcessLog::Depart(pb::Departure departure, Instant now) {
  if (journal_ == nullptr) return;
  const int status = journal_->exit_status;
  if (departure.cause_case() == pb::Departure::CAUSE_NOT_SET && status >= 0) {
    departure.set_exit_status(status);
  }
  departure.set_at_ns(now.count());
  departure_ = std::move(departure);
  Read(now);
  journal_ = nullptr;
}

std::string ProcessLog::error_file() const {
  const auto file = journal_ != nullptr ? journal_->error_file.Load() : std::nullopt;
  return file && !damaged_ ? TextIn(file->path) : "";
}

void ProcessLog::Describe(const FocusMap& focus, bool details, pb::Process& process) const {
  process.set_id(id_);
  process.set_pid(pid_);
  process.set_launcher_rank(launcher_rank_);
  if (departure_) *process.mutable_departure() = *departure_;
  // Versions of NCCL that differ show only in an init that fails or does not end.
  const bool unready = std::any_of(members_.begin(), members_.end(), [](const auto& entry) {
    return entry.second.info.ready_at == Instant();
  });
  host_.Describe(details || unready, process);
  failures_.Describe(records_read(), sites_, process);
  for (const auto& [serial, member] : members_) {
    if (member.identified()) member.Describe(focus, *process.add_members());
  }
  inputs_.Describe(process);
}

}  // namespace hangsight
