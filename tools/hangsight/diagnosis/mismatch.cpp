#include "diagnosis/mismatch.h"

#include <optional>

#include "diagnosis/evidence.h"
#include "diagnosis/proof.h"

namespace hangsight {
namespace {

pb::Finding::Field FirstDifference(const Signature& one, const Signature& other) {
  const Agreement a = AgreementOf(one);
  const Agreement b = AgreementOf(other);
  if (a.op != b.op) return pb::Finding::OP;
  // Copies are compared in bytes, but with equal counts it is the datatype that needs fixing.
  if (a.amount != b.amount)
    return one.count != other.count ? pb::Finding::COUNT : pb::Finding::DTYPE;
  if (a.dtype != b.dtype) return pb::Finding::DTYPE;
  if (a.reduction != b.reduction) return pb::Finding::REDUCTION;
  return a.root != b.root ? pb::Finding::ROOT : pb::Finding::NO_FIELD;
}

// Only a majority of the whole communicator shows who is wrong.
void BlameMinority(pb::Finding& finding, const Ends& ends, const RankSet& differing) {
  const size_t members = ends.seen.size() + ends.unseen;
  if (2 * static_cast<size_t>(finding.groups(0).ranks_size()) <= members) return;
  for (const End& end : ends.seen) {
    if (differing.contains(end.rank().number)) AddCulprit(finding, end.rank());
  }
}

pb::Finding Mismatch(const Job& job, const Stalls& stalls, const Place& place, bool completed) {
  pb::Finding finding = FindingAt(job, place, pb::Finding::MISMATCH);
  const Signature commonest = SignatureOf(finding.groups(0).call());
  RankSet differing;
  for (const pb::Group& group : finding.groups()) {
    const auto field = FirstDifference(commonest, SignatureOf(group.call()));
    if (!group.has_call() || field == pb::Finding::NO_FIELD) continue;
    if (differing.empty() || field < finding.field()) finding.set_field(field);
    differing.insert(group.ranks().begin(), group.ranks().end());
  }
  BlameMinority(finding, job.EndsOf(place.first), differing);
  finding.set_completed(completed);
  finding.set_proven(ProveMismatch(job, stalls, place));
  AddWaits(finding, stalls.At(place));
  return finding;
}

// They tend to come back with every step, so only the first is told, and recent ones of other
// ranks.
void AddCompleted(const Job& job, const Stalls& stalls, const Channel& channel,
                  const std::vector<uint64_t>& seqs, std::vector<pb::Finding>& findings) {
  constexpr size_t kRecent = 16;
  std::set<RankSet> told;
  for (size_t i = 0; i < seqs.size(); ++i) {
    if (i > 0 && i + kRecent < seqs.size()) continue;
    pb::Finding finding = Mismatch(job, stalls, {channel, seqs[i]}, true);
    if (told.insert(CulpritsOf(finding)).second) findings.push_back(std::move(finding));
  }
}

// The calls agree but the running hashes do not: an earlier call differed.
pb::Finding LostMismatch(const Job& job, const Place& place) {
  pb::Finding finding = FindingAt(job, place, pb::Finding::MISMATCH);
  finding.set_at_or_before(true);
  finding.clear_groups();
  std::map<uint64_t, RankSet> by_hash;
  for (const End& end : job.EndsOf(place.first).seen) {
    if (const pb::Call* call = end.Find(place.second))
      by_hash[call->hash()].insert(end.rank().number);
  }
  std::multimap<size_t, RankSet, std::greater<>> by_size;
  for (const auto& [hash, ranks] : by_hash) by_size.emplace(ranks.size(), ranks);
  RankSet differing;
  for (const auto& [size, ranks] : by_size) {
    if (finding.groups_size() > 0) differing.insert(ranks.begin(), ranks.end());
    AddRanks(*finding.add_groups()->mutable_ranks(), ranks);
  }
  BlameMinority(finding, job.EndsOf(place.first), differing);
  return finding;
}

struct Disagreements {
  std::set<uint64_t> calls;
  std::set<uint64_t> hashes;
};

Disagreements Compare(const Ends& ends) {
  Disagreements found;
  std::map<uint64_t, const pb::Call*> first_at;
  for (const End& end : ends.seen) {
    for (const pb::Call& call : end.lane->calls()) {
      if (!Stands(end, call)) continue;
      const pb::Call& first = *first_at.emplace(call.seq(), &call).first->second;
      if (AgreementOf(SignatureOf(first)) != AgreementOf(SignatureOf(call))) {
        found.calls.insert(call.seq());
      } else if (first.hash() != call.hash()) {
        found.hashes.insert(call.seq());
      }
    }
  }
  return found;
}

std::set<Channel> ChannelsToCompare(const Job& job) {
  std::set<Channel> channels;
  for (const MemberView& member : job.members()) {
    for (const auto& [key, lane] : member.lanes) {
      if (IsBarrier(key.first)) continue;
      channels.insert(Channel::Of(member.data->communicator(), member.data->rank(), key));
    }
  }
  return channels;
}

}  // namespace

std::vector<pb::Finding> FindMismatches(const Job& job, Stalls& stalls) {
  std::vector<pb::Finding> findings;
  for (const Channel& channel : ChannelsToCompare(job)) {
    const Ends& ends = job.EndsOf(channel);
    const Disagreements found = Compare(ends);
    if (found.calls.empty() && !found.hashes.empty()) {
      findings.push_back(LostMismatch(job, {channel, *found.hashes.begin()}));
    }
    uint64_t finished_by_all = UINT64_MAX;
    for (const End& end : ends.seen)
      finished_by_all = std::min(finished_by_all, end.lane->finished());
    const auto open = found.calls.upper_bound(finished_by_all);
    AddCompleted(job, stalls, channel, {found.calls.begin(), open}, findings);
    if (open == found.calls.end()) continue;
    findings.push_back(Mismatch(job, stalls, {channel, *open}, false));
    stalls.Explain({channel, *open});
  }
  return findings;
}

}  // namespace hangsight
