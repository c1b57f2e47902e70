#include "report/summary.h"

#include <spdlog/fmt/fmt.h>

#include "hangsight/text.h"
#include "report/words.h"

namespace hangsight {
namespace {

using pb::Finding;

std::string RanksAsSubject(const RankSet& ranks) {
  return "R" + RanksPhrase(ranks).substr(1);
}

std::string WithArticle(Op op) {
  return fmt::format("{} {}", OpName(op).starts_with('a') ? "an" : "a", OpName(op));
}

std::string Culprits(const Finding& finding) {
  const pb::Rank& first = finding.culprits(0);
  std::set<std::string> hosts;
  for (const pb::Rank& rank : finding.culprits()) hosts.insert(rank.host());
  std::string where = Printable(first.host());
  if (finding.culprits_size() == 1) {
    where += fmt::format(", pid {}", first.pid());
    if (first.device() >= 0) where += fmt::format(", GPU {}", first.device());
  } else if (hosts.size() > 1) {
    where += " and " + Counted(hosts.size() - 1, "other host");
  }
  return fmt::format("{} ({})", RanksPhrase(CulpritsOf(finding)), where);
}

// What a group passed for the field that differs.
std::string Choice(Finding::Field field, const Signature& call) {
  switch (field) {
    case Finding::COUNT:
      return fmt::format("count {}", call.count);
    case Finding::DTYPE:
      return DatatypeName(call.dtype);
    case Finding::REDUCTION:
      return fmt::format("reduction {}", ReductionName(call.reduction));
    case Finding::ROOT:
      return fmt::format("root {}", call.peer);
    default:
      return std::string(OpName(call.op));
  }
}

std::string PairMismatch(const Finding& finding) {
  std::map<Op, std::string> sizes;
  for (const pb::Group& group : finding.groups()) {
    sizes[OpOf(group.call().op())] = Arguments(SignatureOf(group.call()));
  }
  return fmt::format("rank {} sent {} to rank {}, which asked for {}", finding.sender(),
                     sizes[Op::kSend], finding.receiver(), sizes[Op::kRecv]);
}

std::string MismatchCause(const Finding& finding) {
  const bool blames = !finding.culprits().empty();
  if (finding.at_or_before()) {
    return fmt::format("{} at or before {}, too long ago to show how",
                       blames ? Culprits(finding) + " made a call that differed from the others'"
                              : "ranks made calls that differed",
                       OperationPhrase(finding));
  }
  if (Channel::Of(finding.channel()).is_pair()) return PairMismatch(finding);

  std::vector<const pb::Group*> groups;
  for (const pb::Group& group : finding.groups()) {
    if (group.has_call()) groups.push_back(&group);
  }
  if (groups.size() < 2) return "ranks made calls that differed";
  const auto choice = [&](size_t i) {
    return Choice(finding.field(), SignatureOf(groups[i]->call()));
  };
  const bool ops_differ = finding.field() == Finding::OP;
  const std::string_view verb = ops_differ ? "called" : "passed";
  const std::string op = WithArticle(OpOf(groups[0]->call().op()));
  if (blames) {
    return fmt::format("{} {} {}{} where the others {} {}", Culprits(finding), verb,
                       groups.size() == 2 ? choice(1) : "something else",
                       ops_differ ? "" : " to " + op, verb, choice(0));
  }
  constexpr size_t kShown = 4;
  std::string text =
      ops_differ ? "ranks disagree on what to call:" : "ranks disagree in " + op + ":";
  for (size_t i = 0; i < std::min(groups.size(), kShown); ++i) {
    text += fmt::format("{} {} {} {}", i > 0 ? "," : "", RanksPhrase(SetOf(groups[i]->ranks())),
                        verb, choice(i));
  }
  return groups.size() > kShown ? text + ", and so on" : text;
}

// The call that the culprits owe.
std::string Owed(const Finding& finding) {
  if (Channel::Of(finding.channel()).is_pair()) {
    return CulpritsOf(finding).contains(finding.sender())
               ? fmt::format("a send to rank {}", finding.receiver())
               : fmt::format("a recv from rank {}", finding.sender());
  }
  const bool known = finding.groups_size() > 0 && finding.groups(0).has_call();
  return known ? WithArticle(OpOf(finding.groups(0).call().op())) : "a collective";
}

bool CulpritsMadeIt(const Finding& finding) {
  const RankSet culprits = CulpritsOf(finding);
  return std::any_of(finding.groups().begin(), finding.groups().end(), [&](const pb::Group& group) {
    return group.has_call() && Overlap(SetOf(group.ranks()), culprits);
  });
}

std::string Leaving(const Finding& finding) {
  if (finding.kind() == Finding::TEARDOWN) {
    return finding.aborted() ? "aborted a communicator" : "destroyed a communicator";
  }
  std::set<std::string> ways;
  for (const pb::Rank& rank : finding.culprits()) {
    ways.insert(rank.has_departure() ? HowItLeft(rank.departure()) : "left");
  }
  std::string way = ways.size() == 1 ? *ways.begin() : "left";
  if (finding.culprits_size() > 1 && way.starts_with("was ")) way.replace(0, 3, "were");
  return way;
}

std::string Cause(const Finding& finding) {
  if (finding.kind() == Finding::MISMATCH) return MismatchCause(finding);
  if (finding.culprits().empty()) {
    return fmt::format("{} is held up by ranks that {}", OperationPhrase(finding),
                       finding.unseen() > 0 ? "may not be watched" : "are waiting elsewhere");
  }
  if (finding.kind() == Finding::ABSENT) {
    const bool one = finding.culprits_size() == 1;
    const std::string verb = finding.resolved() ? (one ? "was late for" : "were late for")
                                                : (one ? "has not called" : "have not called");
    return fmt::format("{} {} {}", Culprits(finding), verb, Owed(finding));
  }
  return fmt::format("{} {} {} {}", Culprits(finding), Leaving(finding),
                     CulpritsMadeIt(finding) ? "during" : "without calling", Owed(finding));
}

std::string Consequence(const Finding& finding) {
  if (finding.completed()) return "The call finished, but its results may be corrupt.";
  RankSet waiting = SetOf(finding.waiting());
  if (waiting.empty()) return "The job may hang, or its results may be corrupt.";
  const std::string waited = TimeSpan(Duration(finding.waited_ns()));
  if (finding.resolved()) {
    return fmt::format("{} waited at least {}, and then went on.", RanksAsSubject(waiting), waited);
  }
  if (!HasLiveWaiter(finding)) return RanksAsSubject(waiting) + " left while waiting.";
  for (const int victim : finding.victims()) waiting.erase(victim);
  const std::string live = RanksAsSubject(waiting);
  const bool one = waiting.size() == 1;
  if (finding.proven()) {
    return fmt::format("{} {} stuck and cannot recover.", live, one ? "is" : "are");
  }
  if (finding.kind() == Finding::ABSENT) {
    return fmt::format("{} {} waited {}.", live, one ? "has" : "have", waited);
  }
  return fmt::format("{} {} waiting and may never recover.", live, one ? "is" : "are");
}

}  // namespace

std::string Summary(const Finding& finding) {
  return Cause(finding) + ". " + Consequence(finding);
}

std::string OperationPhrase(const Finding& finding) {
  const Channel channel = Channel::Of(finding.channel());
  if (!channel.is_pair()) {
    return fmt::format("{} #{}", IsBarrier(channel.op) ? OpName(channel.op) : "collective",
                       finding.seq());
  }
  const auto end = [](int rank) {
    return rank < 0 ? "an unwatched rank" : fmt::format("rank {}", rank);
  };
  return fmt::format("transfer #{} from {} to {}", finding.seq(), end(finding.sender()),
                     end(finding.receiver()));
}

}  // namespace hangsight
