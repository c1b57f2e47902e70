"""Compares what a PyTorch all_reduce costs its caller under different settings.

The machine's speed drifts, and equal processes differ, by more than the cost to be measured. So
each variant has several long-lived jobs, all of which take short turns on one core.
"""

import collections
import contextlib
import dataclasses
import os
import random
import re
import signal
import statistics
import subprocess
import tempfile
from pathlib import Path

from harness.hosts import Host
from harness.mailbox import wait_until

PROGRAM = Path(__file__).parent / "jobs/timed_all_reduce.py"
CALLS = 100
# PyTorch 2.11 has Flight Recorder on, with this many entries, unless it is told otherwise.
RECORDER_ENTRIES = 2000

# Microseconds.
Cost = collections.namedtuple("Cost", "cpu elapsed")


@dataclasses.dataclass(eq=False)
class Variant:
    label: str
    settings: dict = dataclasses.field(default_factory=dict)
    preloaded: bool = False
    options: tuple = ()


class TimedJob:
    def __init__(self, bench, variant, directory):
        self.variant, self.host = variant, Host(directory)
        settings = {"TORCH_FR_BUFFER_SIZE": 0, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": 1}
        settings |= variant.settings | ({} if variant.preloaded else {"LD_PRELOAD": None})
        command = [bench.torch_python, PROGRAM, *variant.options]
        self.log = directory / "log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                self.host.wrap(command, bench.product.environment(self.host, **settings)),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                bufsize=1,
                start_new_session=True,
            )
        self.costs = []

    def ask(self, order):
        print(order, file=self.process.stdin)
        answer = self.process.stdout.readline()
        assert answer, f"a job ended ({self.variant.label}):\n{self.log.read_text()}"
        return [float(word) for word in answer.split()]

    def check_variant(self):
        """A setting without effect would look cheap."""
        assert self.ask("recorded") == [self.variant.settings.get("TORCH_FR_BUFFER_SIZE", 0)]
        assert bool(self.host.watchers()) == self.variant.preloaded
        # Its waits for its turns are recurring pauses, and may well get advice.
        assert not re.search("hangsight: (?!advice)", self.log.read_text()), self.log.read_text()

    def close(self):
        self.process.stdin.close()
        try:
            self.process.wait(30)
        except subprocess.TimeoutExpired:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


@contextlib.contextmanager
def started_jobs(bench, variants):
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        jobs = []
        stack.callback(wait_until, lambda: not any(job.host.watchers() for job in jobs), str)
        for index, variant in enumerate(variants):
            jobs.append(TimedJob(bench, variant, Path(scratch) / f"{index}-job"))
            stack.callback(jobs[-1].close)
        yield jobs


def take_turns(bench, variants, copies, rounds):
    """For each variant and each of its jobs, the Cost of a call in each round."""
    with started_jobs(bench, variants * copies) as jobs:
        for job in jobs:
            # A full Flight Recorder also frees an entry for each that it makes.
            for _ in range(1 if job.variant.options else RECORDER_ENTRIES // CALLS):
                job.ask(CALLS)
        for _ in range(rounds):
            for job in random.sample(jobs, len(jobs)):
                job.costs.append(Cost(*job.ask(CALLS)))
        for job in jobs:
            job.check_variant()
    return {variant: [j.costs for j in jobs if j.variant is variant] for variant in variants}


def usual(jobs, clock="cpu"):
    return [statistics.median(getattr(cost, clock) for cost in costs) for costs in jobs]


def added(jobs, plain_jobs, clock="cpu"):
    """For each job, the median of its differences from the plain jobs in the same round."""
    plain = usual(zip(*plain_jobs, strict=True), clock)
    return [
        statistics.median(
            getattr(own, clock) - base for own, base in zip(costs, plain, strict=True)
        )
        for costs in jobs
    ]
