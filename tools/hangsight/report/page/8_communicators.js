// How far each communicator's members have got.

const MOST_STANDINGS = 4;

function slowestOf(job) {
  const all = job.communicators.flatMap((communicator) => communicator.slowest ?? []);
  return all.sort((a, b) => b.lateness - a.lateness)[0];
}

function slowestPhrase({ rank, lateness }) {
  return `rank ${rank}, late ${percent(lateness)} of the time`;
}

function ratePhrase({ calls_per_s: rate }) {
  if (typeof rate !== "number") return "";
  return rate < 10 ? rate.toFixed(1) : grouped(Math.round(rate));
}

function standingPhrase({ state, init_error, collectives, sends, receives, unfinished }) {
  if (state === "init_failed") return `init failed: ${init_error}`;
  if (state === "initialising") return state;
  const parts = [
    (collectives > 0 || sends + receives === 0) && counted(collectives, "collective"),
    sends > 0 && counted(sends, "send"),
    receives > 0 && counted(receives, "receive"),
    unfinished > 0 && `${grouped(unfinished)} unfinished`,
    state !== "ready" && state,
  ];
  return parts.filter(Boolean).join(", ");
}

function standingsView(members) {
  const line = (member) =>
    el("div", el("span.dim", `${ranksPhrase(member.ranks, 20)}: `), standingPhrase(member));
  const rest = members.slice(MOST_STANDINGS);
  return [
    members.slice(0, MOST_STANDINGS).map(line),
    rest.length > 0 && fold(counted(rest.length, "more group"), rest.map(line)),
  ];
}

function communicatorsView(job, finding) {
  if (job.communicators.length === 0) return null;
  const links = finding ? [finding, ...finding.cycle, ...finding.chain] : [];
  const involved = new Set(links.map((link) => link.communicator));
  const weight = ({ communicator }) =>
    involved.has(communicator) + (communicator === finding?.communicator);
  const sorted = [...job.communicators].sort((a, b) => weight(b) - weight(a));
  const busy = job.communicators.some(ratePhrase);
  const uneven = job.communicators.some((one) => one.slowest);
  const cells = (one) => [
    [el("b", one.communicator), one.name && ` ${one.name}`],
    grouped(one.size),
    standingsView(one.members),
    ratePhrase(one),
    one.slowest && slowestPhrase(one.slowest),
  ];
  const headings = ["Number", "Size", "Progress", busy && "Calls a second", uneven && "Slowest"];
  const note = sorted.length > 1 && `${grouped(sorted.length)} in all.`;
  return section("communicators", "Communicators", note, table(headings, sorted, 5, cells));
}
