"""The memory that hangsight adds to a rank, and that its watcher takes."""

import re
import statistics
import time
from pathlib import Path

from bench import heading, show
from paced import Load, calls_seen, paced_job

from harness.watching import status_of

# Enough to wrap the journal, and to fill the history that the watcher keeps of a process.
CALLS_TO_FILL = 80_000
RATE = 10_000

CASES = [
    ("1 communicator", Load(rate=RATE)),
    ("64 communicators in use", Load(rate=RATE, kept=64, used=64)),
    (
        "8 in use, and 20 made and destroyed each second",
        Load(rate=RATE, kept=8, used=8, closed=300, churn=20),
    ),
]


def resident(pid):
    return status_of(pid, "VmRSS") / 1024


def resident_in_journals(pid):
    maps = Path(f"/proc/{pid}/smaps").read_text()
    return sum(map(int, re.findall(r"hangsight-journal.*?^Rss: *(\d+)", maps, re.S | re.M))) / 1024


def ranks_of(job):
    return [resident(process.pid) for process in job.processes]


def measure(bench, nodes, jobs, load):
    filling = CALLS_TO_FILL / load.rate + 2
    with paced_job(bench, nodes, jobs, load, empty_nccl=True, LD_PRELOAD=None) as job:
        time.sleep(2)
        plain = statistics.median(ranks_of(job))

    with paced_job(bench, nodes, jobs, load, empty_nccl=True) as job:
        (watcher,) = job.watchers()
        time.sleep(filling)
        ranks, watchers, journals = [], [], []
        for _ in range(bench.runs(120)):
            ranks.append(max(ranks_of(job)) - plain)
            journals.append(resident_in_journals(watcher))
            watchers.append(resident(watcher) - journals[-1])
            time.sleep(1)
        # Only now, since a dump takes memory too.
        assert calls_seen(job) >= CALLS_TO_FILL + len(ranks) * load.rate * 0.9

    show("added to the largest rank, with its journal", ranks, "MiB", goal=16)
    show("the watcher, without the ranks' journals", watchers, "MiB", goal=64)
    show("those journals, as far as the watcher has read", journals, "MiB")
    for label, sizes in (("rank", ranks), ("watcher", watchers)):
        quarter = max(len(sizes) // 4, 1)
        growth = statistics.median(sizes[-quarter:]) - statistics.median(sizes[:quarter])
        show(f"growth of the {label}, first quarter to last", [1024 * growth], "KiB")


def run(bench):
    with bench.cluster(1) as (nodes, jobs):
        for label, load in CASES:
            heading(f"Resident memory, 8 ranks at {RATE:,} calls/s of an empty NCCL: {label}")
            measure(bench, nodes, jobs, load)
