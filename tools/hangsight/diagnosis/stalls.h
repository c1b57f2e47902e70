// Who is waiting in which operation.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "model/job.h"

namespace hangsight {

// A call that holds its member up, or did when the member left.
struct Wait {
  enum class Evidence {
    kOnGpu,     // It is in the oldest launch that was seen unfinished.
    kInside,    // NCCL has not returned from it.
    kPresumed,  // It is not known to have finished.
  };

  Place place;
  End end;
  const pb::Call* call = nullptr;
  Evidence evidence = Evidence::kPresumed;

  const RankView& rank() const { return end.rank(); }
  Duration age() const { return rank().Age(call->made_ns()); }
  // How old the latest sight of it unfinished is.
  Duration staleness() const;
};

// A call that NCCL has not returned from may yet be refused, and then was never made.
bool Stands(const End& end, const pb::Call& call);

bool IsInside(const End& end, const pb::Call& call);

// Whether the call cannot finish, however small, until that other end has made its own.
bool DependsOn(const Wait& wait, const End& other);

class Stalls {
 public:
  explicit Stalls(const Job& job);

  const std::map<Place, std::vector<Wait>>& by_place() const { return by_place_; }
  const std::vector<Wait>& At(const Place& place) const;
  const std::vector<Wait>& Of(const MemberView& member) const;

  // A finding accounts for this one, so no other should.
  void Explain(const Place& place) { explained_.insert(place); }
  bool explained(const Place& place) const { return explained_.contains(place); }

 private:
  void Collect(const Job& job, const MemberView& member);

  std::map<Place, std::vector<Wait>> by_place_;
  std::map<const MemberView*, std::vector<Wait>> by_member_;
  std::set<Place> explained_;
};

}  // namespace hangsight
