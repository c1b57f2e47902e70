"""How many calls of the CUDA driver a launch adds to its thread, at each HANGSIGHT_GPU level."""

import tempfile
from collections import Counter
from pathlib import Path

from bench import heading, show

from harness.driver_calls import LAUNCHES, driver_calls
from harness.hosts import Host
from harness.job import Job


def count_calls(product, directory, level):
    job = Job(product, directory / "job", [Host(directory / "work")])
    try:
        return Counter(driver_calls(job, level)[1])
    finally:
        job.stop()
        job.finish()


def run(bench):
    heading("Driver calls that a launch adds to its thread: 2 ranks, on fakegpu")
    for level in ("full", "end", "off"):
        counts = []
        for _ in range(bench.runs(3)):
            with tempfile.TemporaryDirectory() as scratch:
                counts.append(count_calls(bench.product, Path(scratch), level))
        show(f"HANGSIGHT_GPU={level}", [count.total() / LAUNCHES for count in counts], "calls")
        for name in sorted(set().union(*counts)):
            show(f"  {name}", [count[name] / LAUNCHES for count in counts], "calls")
