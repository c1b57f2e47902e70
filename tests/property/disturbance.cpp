#include "property/disturbance.h"

#include <array>

#include "property/random.h"

namespace hangsight::sim {
namespace {

std::set<int> RandomHosts(Random& random, int hosts) {
  std::set<int> chosen = {random.Below(hosts)};
  const int percent = random.OneOf<int>({0, 0, 50, 100});
  for (int host = 0; host < hosts; ++host) {
    if (random.Percent(percent)) chosen.insert(host);
  }
  return chosen;
}

// Trouble matters most as the job comes to its end, and on top of other trouble.
Instant RandomStart(Random& random, Instant still_at, const std::vector<Disturbance>& earlier) {
  if (!earlier.empty() && random.Percent(50)) {
    const Disturbance other = random.OneOf(earlier);
    return other.from + random.UpTo(other.until - other.from + 200ms);
  }
  if (random.Percent(40)) return std::max(0ns, still_at + 500ms - random.UpTo(1500ms));
  return random.UpTo(still_at + (random.Percent(25) ? 2 * kPatience : 0s));
}

}  // namespace

std::vector<Disturbance> RandomDisturbances(uint64_t seed, int hosts, Instant still_at) {
  Random random(seed, Random::kDisturbances);
  std::vector<Disturbance> all;
  for (int left = random.Between(1, 6); left > 0; --left) {
    Disturbance one{
        .kind = random.OneOf<Disturbance::Kind>(
            {Disturbance::kPartition, Disturbance::kPartition, Disturbance::kOneWayStall,
             Disturbance::kLoss, Disturbance::kDelay, Disturbance::kReset, Disturbance::kCrash,
             Disturbance::kCrash, Disturbance::kCrash, Disturbance::kFreeze}),
        .from = RandomStart(random, still_at, all),
        .hosts = RandomHosts(random, hosts),
        .at_leader = random.Percent(40),
        .percent = random.Between(5, 60),
        .delay = random.OneOf<Duration>({20ms, 300ms, 1500ms, 4s})};
    one.at_leader &= one.kind == Disturbance::kCrash || one.kind == Disturbance::kFreeze;
    const bool sudden = one.kind == Disturbance::kReset || one.kind == Disturbance::kCrash;
    one.until = one.from + (sudden ? 0s : random.UpTo(random.OneOf<Duration>({1s, 5s, 12s})));
    // A line between all and none would separate nothing.
    if (one.kind < Disturbance::kCrash && std::ssize(one.hosts) == hosts)
      one.hosts.erase(random.Below(hosts));
    all.push_back(std::move(one));
  }
  std::stable_sort(all.begin(), all.end(), [](auto& a, auto& b) { return a.from < b.from; });
  return all;
}

Instant CalmAt(const std::vector<Disturbance>& disturbances) {
  Instant calm_at{};
  for (const Disturbance& one : disturbances) calm_at = std::max(calm_at, one.until);
  return calm_at;
}

std::string DisturbanceText(const Disturbance& one) {
  constexpr std::array kNames = {"partition", "one-way stall", "loss",  "delay",
                                 "reset",     "crash",         "freeze"};
  std::string text = kNames.at(one.kind);
  if (one.kind == Disturbance::kLoss) text += " of " + std::to_string(one.percent) + '%';
  if (one.kind == Disturbance::kDelay) text += " of " + std::to_string(one.delay / 1ms) + " ms";
  text += one.at_leader ? " at the leader" : " at nodes " + RanksText(one.hosts);
  if (one.until > one.from) text += " until " + std::to_string(one.until / 1ms) + " ms";
  return text;
}

}  // namespace hangsight::sim
