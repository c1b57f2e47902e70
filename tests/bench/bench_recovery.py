"""How long after the network is back a verdict is printed."""

import random
import time

from bench import heading, show

from harness.job import Job
from harness.watching import Stepper, await_leader, on_cue

NODES = 3

# Seconds, and a share of the runs. Links survive the first kind with TCP backing off, the second
# finds watchers dialling, and in the third ARP has given up as well.
CUTS = [(0.5, 3, 1 / 3), (3, 15, 1 / 3), (50, 60, 1 / 10)]


def measure(product, directory, nodes, seconds, cut_leader):
    """Seconds from healing the cut until every node has printed a mismatch that was made in it."""
    job = Job(product, directory, nodes)
    try:
        job.start_ranks(on_cue, NODES, HANGSIGHT_WARN_AFTER="1h")
        ranks = Stepper(job)
        ranks.await_views()
        node = nodes[await_leader(job).index - (0 if cut_leader else 1)]
        node.cut_off()
        ranks.cue(b"fault")
        time.sleep(seconds)
        healed_at = time.monotonic()
        node.reconnect()
        for host in nodes:
            job.await_text("hangsight: rank 1 ", host)
        return time.monotonic() - healed_at
    finally:
        job.stop()
        job.finish()


def run(bench):
    lengths = random.Random(1)
    heading(f"Healed network to verdict on every node: {NODES} ranks on {NODES} nodes, on fakegpu")
    for shortest, longest, share in CUTS:
        times = []
        for run in range(max(1, round(bench.runs(30) * share))):
            with bench.cluster(NODES) as (nodes, jobs):
                seconds = lengths.uniform(shortest, longest)
                times.append(measure(bench.product, jobs / "0", nodes, seconds, run % 2 == 0))
        show(f"cut for {shortest} to {longest} s", times, "s", goal=5)
