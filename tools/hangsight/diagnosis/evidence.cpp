#include "diagnosis/evidence.h"

#include "diagnosis/leaving.h"

namespace hangsight {
namespace {

void AddGroups(pb::Finding& finding, const Ends& ends, const Place& place) {
  std::map<std::pair<bool, uint64_t>, pb::Group*> alike;
  for (const End& end : ends.seen) {
    const pb::Call* call = end.Find(place.second);
    if (call != nullptr && !Stands(end, *call)) call = nullptr;
    // The two ends of a pair agree by making different calls, and are shown apart.
    const uint64_t side = place.first.is_pair() ? end.lane->op() : 0;
    const uint64_t what = call != nullptr ? HashCall(SignatureOf(*call), side) : end.lane->made();
    pb::Group*& group = alike[{call != nullptr, what}];
    if (group == nullptr) {
      group = finding.add_groups();
      if (call != nullptr) {
        SetSignature(*group->mutable_call(), SignatureOf(*call));
      } else {
        group->set_made(end.lane->made());
      }
    }
    group->add_ranks(end.rank().number);
  }
  auto& groups = *finding.mutable_groups();
  for (pb::Group& group : groups) AddRanks(*group.mutable_ranks(), {});
  std::stable_sort(groups.pointer_begin(), groups.pointer_end(), [](const auto* a, const auto* b) {
    return std::pair(a->has_call(), a->ranks_size()) > std::pair(b->has_call(), b->ranks_size());
  });
}

void InsertCulprit(pb::Finding& finding, const pb::Rank& rank) {
  auto& culprits = *finding.mutable_culprits();
  const auto position = std::partition_point(
      culprits.begin(), culprits.end(), [&](const auto& c) { return c.number() < rank.number(); });
  if (position != culprits.end() && position->number() == rank.number()) return;
  const auto index = position - culprits.begin();
  *culprits.Add() = rank;
  std::rotate(culprits.pointer_begin() + index, culprits.pointer_end() - 1, culprits.pointer_end());
}

}  // namespace

pb::Finding FindingAt(const Job& job, const Place& place, pb::Finding::Kind kind) {
  const auto& [channel, seq] = place;
  const Ends& ends = job.EndsOf(channel);
  const CommunicatorView& communicator = job.communicators().at(channel.communicator);
  pb::Finding finding;
  finding.set_kind(kind);
  *finding.mutable_channel() = channel.Id();
  finding.set_seq(seq);
  finding.set_communicator(communicator.number);
  finding.set_communicator_size(communicator.size);
  finding.set_communicator_name(communicator.claims.front()->data->name());
  if (channel.is_pair()) {
    const auto job_rank = [&](int rank) {
      const MemberView* member = job.FindMember(place.first.communicator, rank);
      return member != nullptr ? member->rank->number : -1;
    };
    finding.set_sender(job_rank(channel.sender));
    finding.set_receiver(job_rank(channel.receiver));
  }
  finding.set_unseen(ends.unseen);
  for (const End& end : ends.seen) {
    const pb::Member& member = *end.member->data;
    finding.set_blind_spots(finding.blind_spots() | member.blind_spots());
    const pb::Call* call = end.Find(seq);
    if (call != nullptr && call->index() > member.marked() && !IsInside(end, *call)) {
      finding.set_unmarked(true);
    }
  }
  AddGroups(finding, ends, place);
  return finding;
}

void AddCulprit(pb::Finding& finding, const RankView& rank) {
  InsertCulprit(finding, rank.Describe());
}

void AddWaits(pb::Finding& finding, const std::vector<Wait>& waits) {
  const RankSet culprits = CulpritsOf(finding);
  RankSet waiting;
  RankSet victims;
  for (const Wait& wait : waits) {
    const MemberView& member = *wait.end.member;
    if (!member.running()) {
      if (finding.kind() != pb::Finding::MISMATCH && culprits.contains(wait.rank().number))
        continue;
      victims.insert(wait.rank().number);
    }
    waiting.insert(wait.rank().number);
    finding.set_waited_ns(std::max(finding.waited_ns(), Waited(wait).count()));
    pb::Waiter& waiter = *finding.add_waiters();
    *waiter.mutable_channel() = wait.place.first.Id();
    waiter.set_seq(wait.place.second);
    waiter.set_member(member.data->rank());
  }
  AddRanks(*finding.mutable_waiting(), waiting);
  AddRanks(*finding.mutable_victims(), victims);
}

void AddOrMerge(std::vector<pb::Finding>& findings, pb::Finding finding) {
  const RankSet culprits = CulpritsOf(finding);
  const auto same = std::find_if(findings.begin(), findings.end(), [&](const pb::Finding& other) {
    const RankSet others = CulpritsOf(other);
    return others == culprits || Overlap(culprits, others);
  });
  if (same == findings.end()) {
    findings.push_back(std::move(finding));
    return;
  }
  // The operation that is shown is the one with the best evidence, then the oldest.
  const auto weight = [](const pb::Finding& f) { return std::pair(f.proven(), f.waited_ns()); };
  if (weight(finding) > weight(*same)) same->Swap(&finding);
  for (const pb::Rank& culprit : finding.culprits()) InsertCulprit(*same, culprit);
  AddRanks(*same->mutable_waiting(), SetOf(finding.waiting()));
  AddRanks(*same->mutable_victims(), SetOf(finding.victims()));
  same->mutable_waiters()->MergeFrom(finding.waiters());
}

}  // namespace hangsight
