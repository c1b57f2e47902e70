// The headline, and the evidence that fits beside it.

const NEXT_STEPS = {
  diverged: "Make every rank take the same branch, or all-reduce the condition first.",
  mismatch: "Exchange sizes first and pad, and set the datatype explicitly.",
  gone: "Start from that rank's own output. The other ranks' errors are consequences.",
  teardown: "Print any exception before tearing down, or tear down only on success.",
  deadlock: "Group sends with their receives, and use communicators in one order on all ranks.",
  init: "Check that all ranks run, with the right rank, size and NCCL, and can reach each other.",
  absent: "Start from that rank's stack. A long wait may also be what the program intends.",
  gpu_stuck: "Look for Xid errors in that host's kernel log, or for a kernel that never ends.",
  transport: "Run nccl-tests on the same hosts, with NCCL_DEBUG=INFO.",
  unreachable: "Check the node, and restart without it.",
  straggler: "Look for a throttled GPU, slow data loading, or more work than on other ranks.",
  pause: "Look for a loader that starts an epoch, garbage collection, checkpoints or logging.",
  nonfinite: "Start from what that rank computed just before this call.",
};

const BLIND_SPOTS = {
  unwatched_ranks: "some ranks of this operation",
  no_gpu_marks: "the progress of some GPUs",
  driver_error: "the GPU's progress after a driver error",
  driver_hung: "the GPU's progress, since the driver does not answer",
  host_waits: "what the ranks' threads wait for",
  graph_replays: "replays of CUDA graphs",
  inside_graph: "how far a CUDA graph has got",
  one_sided: "one-sided or device-side traffic",
  repeated_id: "which communicator is which under NCCL_COMM_ID",
  failed_launch: "what a failed call left on the GPU",
  history_overrun: "calls that were overwritten unread",
};

function toneOf(finding) {
  return finding.resolved ? "resolved" : finding.severity;
}

function badge(tone, text = tone) {
  const signs = { error: "✕", warning: "!", advice: "i", resolved: "✓" };
  return el(`span.badge.${tone}`, `${signs[tone]} ${text}`);
}

function facts(entries) {
  const known = entries.filter((entry) => entry?.[1]);
  const pair = ([name, value]) => el("div", el("dt", name), el("dd", value));
  return known.length > 0 && el("dl", known.map(pair));
}

function operationPhrase(finding) {
  const op = finding.calls.find(Boolean)?.op;
  if (finding.kind === "init") return "init";
  const number = `${finding.seq_is_exact ? "" : "at or before "}#${finding.seq}`;
  if (finding.divergence) return `collective ${number}`;
  if (!isTransfer(op)) return `${hasOwnCount(op) ? op : "collective"} ${number}`;
  return `transfer ${number}, rank ${finding.sender ?? "?"} to ${finding.receiver ?? "?"}`;
}

function adviceFacts({ straggler, pause, nonfinite }) {
  if (straggler) {
    return [
      ["Late", straggler.late === "gpu" ? "its GPU" : "its host"],
      ["Time lost", `${timeSpan(straggler.lost_s)} of ${timeSpan(straggler.span_s)}`],
    ];
  }
  if (pause) {
    return [
      ["Seen", counted(pause.count, "time")],
      ["A step is", pause.calls_per_step && counted(pause.calls_per_step, "call")],
    ];
  }
  if (!nonfinite) return [];
  const { rank, nans, infinities, checked, elements, unchecked } = nonfinite;
  return [
    [`Input of rank ${rank}`, `${grouped(nans)} NaN, ${grouped(infinities)} Inf`],
    ["Checked", `${grouped(checked)} of ${counted(elements, "element")}`],
    ["First at index", String(nonfinite.first_index)],
    ["Not checked", unchecked.length > 0 && ranksPhrase(unchecked)],
    ["Since then", nonfinite.recovered && "finite again"],
    ["May have come through", nonfinite.after_sample && "an input that was only sampled"],
  ];
}

function findingFacts(job, finding) {
  const placed = finding.communicator !== null && !finding.failed_first && !finding.cycle.length;
  const hosts = finding.suspect_hosts;
  const others = hosts.length > 4 ? ` and ${grouped(hosts.length - 4)} more` : "";
  const symptom = finding.divergence?.symptom_seq;
  return facts([
    ["In", placed && communicatorPhrase(job, finding.communicator)],
    ["Operation", placed && operationPhrase(finding)],
    ["Shows in", symptom > finding.seq && `collective #${symptom}`],
    ["Longest wait", finding.waited_s > 0 && timeSpan(finding.waited_s)],
    ["Suspect hosts", hosts.slice(0, 4).join(", ") + others],
    ["Not joined", finding.not_joined.length > 0 && `its ${ranksPhrase(finding.not_joined)}`],
    ...adviceFacts(finding),
  ]);
}

function sidesTable(job, finding) {
  const sides =
    finding.cycle.length > 0 ? alike(finding.cycle, callKey).map(merged) : sidesOf(finding);
  if (!sides.some((side) => side.call)) return null;
  const stateOf = statesOf(job, finding);
  const heading = finding.pause ? "Call after the pause" : "Call";
  return table(["Ranks", heading, "Place"], sides, 6, ({ ranks, call }) => [
    [mark(stateOf(ranks)), " ", ranges(ranks)],
    call ? callPhrase(call) : el("i", finding.seq_is_exact ? "not called" : "call no longer known"),
    el("code", call?.site),
  ]);
}

function exceptionPhrase({ type, message, site }) {
  return el("code", el("b", type), message && `: ${message}`, site && ` at ${site}`);
}

function failuresOf({ rank, cause, exception, failed_allocations }) {
  const entry = (isCause, words, stack) => [
    `${isCause ? "Cause" : "Lead"}, rank ${rank}`,
    stack.length > 0 ? fold(words, framesView(stack)) : words,
  ];
  const allocations = failed_allocations.map(({ bytes, site, stack }, index) => {
    const words = `Could not allocate ${byteSize(bytes)} on its GPU${site ? ` at ${site}` : ""}`;
    return entry(cause === "allocation" && index === 0, words, stack);
  });
  if (!exception) return allocations;
  const raised = entry(cause === "exception", exceptionPhrase(exception), exception.stack);
  return cause === "allocation" ? [...allocations, raised] : [raised, ...allocations];
}

function notes(entries) {
  const known = entries.filter((entry) => entry?.[1]);
  const list = el("div.notes");
  const note = ([name, text]) => el("div", el("span.dim", name), el("div", text));
  return known.length > 0 && [list, paged(list, known, 8, note)];
}

function actionNotes(job) {
  return job.actions.map((action) => ["Action", action.summary]);
}

function findingNotes(job, finding) {
  const { error, resolved } = finding;
  const explained = finding.reasons.some((reason) => reason.cause);
  const difference = ({ ranks, name, value }) => [
    capitalised(ranksPhrase(ranks, 8)),
    el("code", `${name}: ${value}`),
  ];
  return notes([
    ...actionNotes(job),
    ["Not observed", finding.blind_spots.map((spot) => BLIND_SPOTS[spot] ?? spot).join("; ")],
    error && ["First error", `On rank ${error.rank}: ${error.text} (result ${error.result})`],
    ...finding.reasons.flatMap(failuresOf),
    ...finding.differences.map(difference),
    ["What to try", !resolved && !explained && NEXT_STEPS[finding.kind]],
  ]);
}

function verdictCard(tone, ...children) {
  return attributed(el(`section.${tone}`, children), { id: "verdict" });
}

function verdictView(job, finding) {
  const [headline, ...rest] = finding.summary.split(
    /(?<=\.) (?=Ranks? \d|The job |The others |There |That )/,
  );
  const tags = [
    finding.kind,
    finding.proven && "proven: cannot recover",
    finding.completed && "the call completed",
  ];
  return verdictCard(
    toneOf(finding),
    el(
      "div.row",
      badge(toneOf(finding)),
      tags.map((tag) => tag && el("span.tag", tag)),
    ),
    el("h1", capitalised(headline)),
    rest.length > 0 && el("p.outcome", rest.join(" ")),
    findingFacts(job, finding),
    sidesTable(job, finding),
    findingNotes(job, finding),
  );
}

function healthyView(job) {
  const running = job.ranks.filter((rank) => rank.alive).length;
  const largest = job.communicators[0];
  const slowest = slowestOf(job);
  return verdictCard(
    "resolved",
    el("div.row", badge("resolved", "no findings")),
    el("h1", "hangsight has found nothing wrong with this job."),
    facts([
      ["Running", `${grouped(running)} of ${counted(job.ranks.length, "rank")}`],
      ["Communicators", grouped(job.communicators.length)],
      ["Calls a second in the largest", largest && ratePhrase(largest)],
      ["Slowest", slowest && slowestPhrase(slowest)],
    ]),
    notes(actionNotes(job)),
  );
}
