#include "watcher/answerer.h"

#include "model/findings.h"
#include "watcher/answer.h"

namespace hangsight {
namespace {

bool HasRankOn(const pb::Report& report, uint64_t node) {
  return std::any_of(report.ranks().begin(), report.ranks().end(),
                     [node](const pb::Rank& rank) { return rank.node() == node; });
}

// A job that has ended is shown only if no other has taken its place.
auto ReportsFor(const pb::Query& query, const Round& round, const std::list<History>& histories) {
  std::vector<std::pair<const Job*, pb::Report>> reports;
  for (const bool alive : {true, false}) {
    auto next_job = round.jobs.begin();
    for (const History& history : histories) {
      const Job* job = (next_job++)->get();
      const pb::Report& report = history.report();
      if (AnyoneAlive(report) == alive && (query.node() == 0 || HasRankOn(report, query.node()))) {
        reports.emplace_back(job, report);
      }
    }
    if (!reports.empty()) break;
  }
  return reports;
}

}  // namespace

void Answerer::Take(std::unique_ptr<Round> round, const std::list<History>& histories,
                    Inquiry inquiry) {
  std::vector<Draft> drafts;
  for (const auto& [link, query] : round->queries) {
    drafts.push_back({link, &query, ReportsFor(query, *round, histories)});
    for (const auto& [job, report] : drafts.back().reports)
      inquiry.Add(*job, query, round->sources);
  }
  inquiry.Begin();
  pending_.push_back({std::move(round), std::move(inquiry), std::move(drafts)});
  SendThoseDone();
}

void Answerer::OnReply(LinkId link, const pb::PullReply& reply) {
  for (Pending& pending : pending_) pending.inquiry.OnReply(link, reply);
  SendThoseDone();
}

void Answerer::OnLost(LinkId link) {
  for (Pending& pending : pending_) pending.inquiry.OnLost(link);
  SendThoseDone();
}

void Answerer::Tick(Instant now) {
  for (Pending& pending : pending_) pending.inquiry.Tick(now);
  SendThoseDone();
}

void Answerer::SendThoseDone() {
  for (Pending& pending : pending_) {
    if (!pending.inquiry.done()) continue;
    pending.inquiry.AddRepliesToSnapshot();
    for (Draft& draft : pending.drafts) {
      pb::Message message;
      message.mutable_answer()->set_id(draft.query->id());
      for (auto& [job, report] : draft.reports) {
        CompleteAnswer(*job, *draft.query, report);
        *message.mutable_answer()->add_reports() = std::move(report);
      }
      send_(draft.link, message);
    }
  }
  pending_.remove_if([](const Pending& pending) { return pending.inquiry.done(); });
}

}  // namespace hangsight
