"""What the watchers of a healthy job send to each other."""

import json
import time

from bench import heading, show
from paced import Load, calls_seen, paced_job, rates, usage

from harness.watching import await_leader

NODES = 4
WINDOW = 2

# The looks at a new job are over by then.
SETTLING = 6

CASES = [
    ("100 calls/s, 1 rank a node", Load(ranks=NODES, rate=100)),
    ("100,000 calls/s, 1 rank a node", Load(ranks=NODES, rate=100_000)),
    ("100 calls/s, 8 ranks, 4 communicators", Load(ranks=8 * NODES, rate=100, kept=4, used=4)),
    ("2,000 calls/s, 8 ranks, 4 communicators", Load(ranks=8 * NODES, rate=2000, kept=4, used=4)),
    ("20 communicators made and destroyed a second", Load(ranks=8 * NODES, rate=100, churn=20)),
]


def bytes_on_wire(node):
    """In both directions, with every header. The empty NCCL sends nothing."""
    (interface,) = json.loads(node.ip("-json", "-stats", "link", "show", node.interface))
    return interface["stats64"]["rx"]["bytes"] + interface["stats64"]["tx"]["bytes"]


def measure(bench, nodes, jobs, label, load):
    with paced_job(bench, nodes, jobs, load, empty_nccl=True) as job:
        started = time.monotonic()
        leader = await_leader(job)
        time.sleep(SETTLING)
        followers = [node for node in nodes if node is not leader]
        watchers = job.watchers()
        windows = rates(
            lambda: [usage(watchers)[0], *map(bytes_on_wire, followers)], bench.runs(5), WINDOW
        )
        rate = calls_seen(job) / (time.monotonic() - started)
    show(label, [each / 1000 for _, *links in windows for each in links], "KB/s", goal=10)
    show("  a watcher's processor time", [100 * busy / NODES for busy, *_ in windows], "% core")
    show("  calls of each rank that the watchers had read", [rate], "/s")


def notice(bench, nodes, jobs, rate):
    """Seconds until one wrong call among all those is reported, though nothing hangs."""
    load = Load(ranks=NODES, rate=rate, wrong_call=2 * rate + 1)
    with paced_job(bench, nodes, jobs, load, empty_nccl=True) as job:
        job.await_text("hangsight: rank 1 ")
        return time.monotonic() - int(job.wait("start")) / 1e9 - load.wrong_call / rate


def run(bench):
    heading(f"Bytes between a node and its leader, both ways: {NODES} nodes, on an empty NCCL")
    with bench.cluster(NODES) as (nodes, jobs):
        for label, load in CASES:
            measure(bench, nodes, jobs, label, load)
        heading("Time to report one mismatched call that completes")
        for rate in (100, 100_000):
            times = [notice(bench, nodes, jobs, rate) for _ in range(bench.runs(3))]
            show(f"among {rate:,} calls/s", times, "s")
