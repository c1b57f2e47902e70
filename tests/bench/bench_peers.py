"""PyTorch's own aids beside hangsight: what they cost, and when they speak of a skipped call."""

import contextlib
import pickle
import re
import subprocess
import tempfile
import textwrap
import time
from pathlib import Path

from bench import heading, show
from turns import Variant, added, take_turns, usual

from harness.hosts import Host
from harness.job import Job

PROGRAM = Path(__file__).parent / "jobs/skipped_call.py"
RANKS, TIMEOUT_S = 4, 3
DETAIL = {"TORCH_DISTRIBUTED_DEBUG": "DETAIL"}
BLOCKING_WAIT = {"TORCH_NCCL_BLOCKING_WAIT": 1}


def show_costs(bench, call, options, aids):
    heading(f"The cost of {call} while the other rank calls too: 2 ranks, on fakegpu")
    plain = Variant("with nothing added", options=options)
    variants = [Variant(label, settings, options=options) for label, settings in aids.items()]
    jobs = take_turns(bench, [plain, *variants], bench.runs(3), rounds=8)
    for clock, name in (("cpu", "CPU"), ("elapsed", "elapsed")):
        show(f"{name}, {plain.label}", usual(jobs[plain], clock), "us")
        for variant in variants:
            show(
                f"{name}, added by {variant.label}", added(jobs[variant], jobs[plain], clock), "us"
            )


@contextlib.contextmanager
def faulty_job(bench, *options, **settings):
    with tempfile.TemporaryDirectory() as scratch:
        host = Host(Path(scratch) / "work")
        job = Job(bench.product, Path(scratch) / "job", [host])
        settings |= {"TORCH_FR_DUMP_TEMP_FILE": host.workdir / "trace_", "GLOO_SOCKET_IFNAME": "lo"}
        try:
            job.start(host, [bench.torch_python, PROGRAM, TIMEOUT_S, *options], **settings)
            yield job
        finally:
            job.stop()
            job.finish()


def since_fault(job):
    return time.monotonic() - float((job.hosts[0].workdir / "fault").read_text())


def first_words(bench, pattern, *options, **settings):
    """The seconds until a job prints a line like that, and the line."""
    with faulty_job(bench, *options, **settings) as job:
        match = job.wait_until(lambda: re.search(f"({pattern}.*)\n", job.output()), pattern)
        return since_fault(job), match[1]


def is_complete(dump):
    try:
        return bool(pickle.loads(dump.read_bytes()))
    except (OSError, EOFError, pickle.UnpicklingError):
        return False


def flight_recorder(bench):
    """With its default settings, and torchfrtrace started as soon as every rank has dumped."""
    with faulty_job(bench, LD_PRELOAD=None) as job:
        host = job.hosts[0]
        dumps = [host.workdir / f"trace_{rank}" for rank in range(RANKS)]
        job.wait_until(lambda: all(map(is_complete, dumps)), "every rank's dump")
        command = [bench.torch_python.with_name("torchfrtrace"), "--prefix", "trace_", "."]
        environment = bench.product.environment(host, LD_PRELOAD=None)
        done = subprocess.run(
            host.wrap(command, environment), capture_output=True, text=True, check=True
        )
        return since_fault(job), re.search("Culprit rank 2.*", done.stderr)[0]


def show_verdict(bench, label, measure):
    times, words = zip(*(measure() for _ in range(bench.runs(3))), strict=True)
    show(label, times, "s")
    brief = textwrap.shorten(words[0], 600)
    print(textwrap.fill(brief, 100, initial_indent="    | ", subsequent_indent="    | "))


def run(bench):
    aids = {"DETAIL": DETAIL, "blocking wait": BLOCKING_WAIT}
    heading(
        f"From a skipped all_reduce to a verdict: {RANKS} PyTorch ranks, on fakegpu. "
        f"PyTorch's timeout is {TIMEOUT_S} s here, and 600 s by default"
    )
    alone = {"LD_PRELOAD": None}
    measures = {
        "hangsight": lambda: first_words(bench, "hangsight: rank 2 "),
        "TORCH_DISTRIBUTED_DEBUG=DETAIL": lambda: first_words(
            bench, "Detected mismatch", **alone, **DETAIL
        ),
        "TORCH_NCCL_BLOCKING_WAIT=1, with wait()": lambda: first_words(
            bench, "Watchdog caught", "--wait", **alone, **BLOCKING_WAIT
        ),
        "Flight Recorder: timeout, dump and torchfrtrace": lambda: flight_recorder(bench),
    }
    for label, measure in measures.items():
        show_verdict(bench, label, measure)
    show_costs(bench, "all_reduce()", ("--together",), aids)
    # PyTorch gives a synchronous call no work to wait for, so blocking wait does nothing there.
    del aids["DETAIL"]
    show_costs(bench, "all_reduce(async_op=True).wait()", ("--together", "--wait"), aids)
