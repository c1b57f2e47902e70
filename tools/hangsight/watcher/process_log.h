#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "watcher/failure_log.h"
#include "watcher/host_log.h"
#include "watcher/input_log.h"
#include "watcher/member_log.h"
#include "watcher/site_log.h"
#include "watcher/time_log.h"

namespace hangsight {

// What one process's journal has shown. It trusts nothing in the journal, and its size is bounded.
class ProcessLog {
 public:
  ProcessLog(uint64_t id, int pid, std::shared_ptr<const journal::Journal> journal)
      : id_(id), pid_(pid), journal_(std::move(journal)) {}

  // Catches up with the journal.
  void Read(Instant now);

  // Reads the journal for the last time. `departure` has the cause that the kernel gave, if any.
  void Depart(pb::Departure departure, Instant now);

  void Describe(const FocusMap& focus, bool details, pb::Process& process) const;

  uint64_t id() const { return id_; }
  int pid() const { return pid_; }
  int launcher_rank() const { return launcher_rank_; }
  const std::optional<pb::Departure>& departure() const { return departure_; }
  uint64_t records_read() const;

  // These three know nothing once the process has departed.
  bool called_exit() const { return journal_ != nullptr && journal_->exit_status >= 0; }
  std::string error_file() const;
  python::Interpreter python() const {
    return (journal_ != nullptr ? journal_->python.Load() : std::nullopt)
        .value_or(python::Interpreter());
  }

  const HostLog& host() const { return host_; }
  const InputLog& inputs() const { return inputs_; }
  SiteLog& sites() { return sites_; }
  TimeLog& time() { return time_; }

  // By serial.
  std::map<uint32_t, MemberLog>& members() { return members_; }

 private:
  struct Cursor {
    uint64_t next = 0;
    std::optional<Instant> gap_since;
  };

  template <typename Entry>
  bool Believe(const Entry& entry, Instant now);
  void ReadSlots(Instant now);
  void ReadSlot(const journal::Communicator& slot, uint32_t& serial, Instant now);
  // Returns false if it had to stop at a record that is still being written.
  bool ReadRecords(Instant now);
  // `lanes` counts those of all members.
  bool ReadRing(size_t ring, size_t& lanes, Instant now);
  void Trim(size_t budget);

  const uint64_t id_;
  const int pid_;
  std::shared_ptr<const journal::Journal> journal_;
  int launcher_rank_ = -1;
  std::optional<pb::Departure> departure_;
  HostLog host_;
  InputLog inputs_;
  SiteLog sites_;
  FailureLog failures_;
  TimeLog time_;
  std::map<uint32_t, MemberLog> members_;
  std::vector<uint32_t> serial_in_slot_;
  std::array<Cursor, journal::kRings> cursors_;
  // It has held something that no shim writes, so what looks right in it proves nothing either.
  bool damaged_ = false;
};

// Maps a shim's journal for reading. Null if the file is not one.
std::shared_ptr<const journal::Journal> MapJournal(int fd);

}  // namespace hangsight
