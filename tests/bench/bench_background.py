"""The processor time of the shim's threads and of the watcher."""

import time

from bench import heading, show
from paced import Load, calls_seen, paced_job, rates, usage

WINDOW = 2

# The seconds that each is given to settle.
CASES = [
    ("1,000 calls/s", Load(), 4, 2),
    ("over 8 communicators", Load(kept=8, used=8), 4, 2),
    ("beside 63 unused communicators and 256 closed", Load(kept=64, closed=256), 5, 2),
    ("idle", Load(rate=0), 15, None),
]


def measure(job, windows):
    ranks, watchers = [process.pid for process in job.processes], job.watchers()
    return rates(lambda: (*usage(ranks, "hangsight-"), *usage(watchers)), windows, WINDOW)


def run(bench):
    heading("Our threads in 8 ranks and their watcher, at default settings, on fakegpu")
    with bench.cluster(1) as (nodes, jobs):
        for label, load, settling, goal in CASES:
            with paced_job(bench, nodes, jobs, load) as job:
                started = time.monotonic()
                time.sleep(settling)
                windows = measure(job, bench.runs(7))
                rate = calls_seen(job) / (time.monotonic() - started)
            threads, thread_wakes, watcher, watcher_wakes = zip(*windows, strict=True)
            both = [100 * (a + b) for a, b in zip(threads, watcher, strict=True)]
            show(label, both, "% core", goal)
            show("  the watcher's part", [100 * share for share in watcher], "% core")
            show("  wake-ups of the ranks' threads", thread_wakes, "/s")
            show("  wake-ups of the watcher", watcher_wakes, "/s")
            if load.rate:
                show("  calls that each rank really made", [rate], "/s")
