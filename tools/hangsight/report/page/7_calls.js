// The ranks' calls side by side.

const ROWS_BEFORE = 3;
const ROWS_AFTER = 4;
const ROWS_AT_END = 8;

function progressPhrase({ state, made_s, reached_s }) {
  if (state === "finished") return "✓ finished";
  if (state === "reached") return `▶ on the GPU for ${timeSpan(-(reached_s ?? made_s))}`;
  return `○ called ${timeSpan(-made_s)} ago`;
}

function callCell(call, remark) {
  const peer = isTransfer(call.op) && ` ${call.op === "send" ? "to" : "from"} ${call.peer ?? "?"}`;
  return el(
    `td.${call.state}${remark ? ".odd" : ""}`,
    el("div", el("span", callPhrase(call), peer), remark && el("b.remark", remark)),
    el("div.dim", el("code", `#${call.seq} `, call.site), el("span", progressPhrase(call))),
  );
}

// The operations on this communicator that the finding is about.
function focusOf(finding, communicator) {
  if (!finding) return [];
  const links = [...finding.cycle, ...finding.chain]
    .filter((link) => link.communicator === communicator)
    .map(({ call: { op }, ranks: [rank], awaited: [peer], seq }) => ({
      channel: op === "send" ? channelOf(op, rank, peer) : channelOf(op, peer, rank),
      seq,
    }));
  if (finding.communicator !== communicator || finding.failed_first) return links;
  const op = finding.calls.find(Boolean)?.op;
  const channel = channelOf(op, finding.sender, finding.receiver);
  const { divergence, seq } = finding;
  if (!divergence) return [{ channel, seq, own: true }, ...links];
  return [
    { channel: "collective", seq, own: true },
    { channel, seq: divergence.symptom_seq },
  ];
}

function rowCells(row, columns, finding, shift, own) {
  const inGap = shift && row.channel === "collective" && row.place >= shift.seq;
  const gap = inGap && row.place < shift.seq + shift.calls;
  // Equal calls from different lines are legal, and so is a send beside its recv.
  const shape = (call) => `${isTransfer(call.op) || call.op} ${argumentsOf(call)}`;
  const witnesses = columns.flatMap((column, at) => (column.blamed ? [] : (row.calls[at] ?? [])));
  const differs = (call) => witnesses.some((other) => shape(other) !== shape(call));
  const disputed = ["diverged", "mismatch"].includes(finding?.kind);
  const absent = own && groupsOf(finding).filter((group) => !group.call);
  return columns.map((column, index) => {
    const call = row.calls[index];
    if (gap && !call && isShifted(column, shift)) {
      return column.blamed ? el("td.gap.odd", el("b.remark", "✕ skipped")) : el("td.gap");
    }
    if (call && gap && column.blamed) return callCell(call, "+ added");
    const suspect = disputed && (column.blamed || finding.culprits.length === 0);
    if (call) return callCell(call, suspect && differs(call) && "≠ differs");
    const missing = own && absent.some((group) => overlap(column.ranks, group.ranks));
    return missing ? el("td.gap.odd", el("b.remark", `✕ ${missingCall(finding)}`)) : el("td");
  });
}

// Draws the rows that are wanted, and a button for each run of the others.
function foldedRows(rows, wanted, width, draw) {
  const runs = [];
  rows.forEach((row, index) => {
    const shown = wanted(index);
    if (runs.at(-1)?.shown !== shown) runs.push({ shown, rows: [] });
    runs.at(-1).rows.push(row);
  });
  return runs.map((run) => {
    if (run.shown || run.rows.length === 1) return run.rows.map(draw);
    const open = () => line.replaceWith(...run.rows.map(draw));
    const more = button(".more", open, `Show ${run.rows.length} more calls`);
    const line = el("tr.folded", attributed(el("td", more), { colspan: width }));
    return line;
  });
}

function columnHeading(column, columns, finding, stateOf) {
  const sides = finding ? sidesOf(finding) : [];
  const side = sides.find(({ ranks }) => without(column.ranks, ranks).length === 0);
  const shown = union(columns.map((one) => one.ranks));
  const sample = side && without(side.ranks, shown).length > 0;
  return el(
    "th",
    [mark(stateOf(column.ranks)), " "],
    capitalised(ranksPhrase(column.ranks, 16)),
    sample && el("span.dim", ` from a group of ${grouped(side.ranks.length)}`),
  );
}

function callsTable(histories, finding, stateOf, shift) {
  const columns = callColumns(histories, finding);
  const rows = alignedRows(columns, shift);
  const focus = focusOf(finding, histories[0].communicator);
  const pointAt = (row) =>
    focus.find(({ channel, seq, own }) => {
      if (channel !== row.channel) return false;
      return own ? row.place === seq : row.calls.some((call) => call?.seq === seq);
    });
  const anchors = rows.flatMap((row, index) => (pointAt(row) ? [index] : []));
  const wanted = (index) =>
    anchors.length > 0
      ? anchors.some((anchor) => index >= anchor - ROWS_BEFORE && index <= anchor + ROWS_AFTER)
      : index >= rows.length - ROWS_AT_END;
  const draw = (row) => {
    const point = pointAt(row);
    const pointed = point && (point.own || !finding.divergence);
    const sign = el("th", pointed && titled(el("span", "➜"), "The finding's operation"));
    const cells = rowCells(row, columns, finding, shift, point?.own);
    return el(pointed ? "tr.focus" : "tr", sign, cells);
  };
  const headings = columns.map((column) => columnHeading(column, columns, finding, stateOf));
  const body = el("tbody", foldedRows(rows, wanted, columns.length + 1, draw));
  return el("table.calls", el("thead", el("tr", el("th"), headings)), body);
}

function communicatorCalls(histories, finding, stateOf) {
  const { how, calls } = finding?.divergence ?? {};
  const here = finding?.communicator === histories[0].communicator;
  const views = [["As NCCL pairs them", null]];
  if (here && calls && how !== "branched") {
    views.unshift(["By place in the program", { how, calls, seq: finding.seq }]);
  }
  const holder = el("div.scroll");
  const show = ([, shift]) => fill(holder, callsTable(histories, finding, stateOf, shift));
  return [choices("div.row.tabs", views, ([name]) => name, show), holder];
}

// For a culprit of which the report has no history, as when it has left.
function lastCallsView(job, finding) {
  if (!finding || finding.divergence || finding.last_calls.length === 0) return null;
  const [rank] = finding.culprits;
  const known = (history) => history.rank === rank && history.calls.length > 0;
  if (job.recent_calls.some(known)) return null;
  const cells = (call) => [callPhrase(call), el("code", call.site)];
  return table([`Last calls of rank ${rank}`, "Place"], finding.last_calls, 16, cells);
}

function callsView(job, finding) {
  const histories = job.recent_calls.filter((history) => history.calls.length > 0);
  const last = lastCallsView(job, finding);
  if (histories.length === 0) return last && section("calls", "Calls", "Oldest first.", last);
  const elsewhere = ([first]) => first.communicator !== finding?.communicator;
  const groups = alike(histories, (history) => history.communicator).sort(
    (a, b) => elsewhere(a) - elsewhere(b) || a[0].communicator - b[0].communicator,
  );
  const name = ([first]) => capitalised(communicatorPhrase(job, first.communicator));
  const holder = el("div");
  const show = (group) => fill(holder, communicatorCalls(group, finding, statesOf(job, finding)));
  const options = groups.map((group) => el("option", name(group)));
  const picker = attributed(el("select", options), { "aria-label": "Communicator" });
  picker.onchange = () => show(groups[picker.selectedIndex]);
  show(groups[0]);
  const several = groups.length > 1;
  const note = "Oldest first. Ranks with the same calls share a column.";
  const full = several ? note : `${name(groups[0])}. ${note}`;
  return section("calls", "Calls", full, several && picker, holder, last);
}
