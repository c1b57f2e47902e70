"""What the preload adds to the start of a process, and to its first NCCL calls."""

import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from bench import heading, show

from harness.hosts import Host
from harness.mailbox import wait_until


def lifetime(command, environment):
    """Milliseconds from spawning a process until it has ended."""
    start = time.perf_counter()
    _, status = os.waitpid(os.posix_spawn(command[0], command, environment), 0)
    elapsed = time.perf_counter() - start
    assert status == 0, command
    return 1000 * elapsed


def first_calls(product, host, **settings):
    """Milliseconds in the first ncclGetUniqueId and the first init, with no watcher there yet."""
    command = host.wrap([product.build / "tests/first_init"], product.environment(host, **settings))
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stderr == "", done.stderr
    wait_until(lambda: not host.watchers(), lambda: "the watcher to leave")
    return [float(word) for word in done.stdout.split()]


def run(bench):
    heading("Added to a process without NCCL, from spawn to exit")
    preload = {"LD_PRELOAD": str(bench.product.library)}
    for command in ([shutil.which("true")], [shutil.which("bash"), "-c", ":"]):
        added = [lifetime(command, preload) - lifetime(command, {}) for _ in range(bench.runs(500))]
        show(Path(command[0]).name, added, "ms", goal=1)

    heading("Added to the first NCCL calls of the process that starts the watcher, on fakegpu")
    added = []
    with tempfile.TemporaryDirectory() as scratch:
        host = Host(Path(scratch) / "work")
        for _ in range(bench.runs(30)):
            ours = first_calls(bench.product, host)
            plain = first_calls(bench.product, host, LD_PRELOAD=None)
            added.append([a - b for a, b in zip(ours, plain, strict=True)])
    show("ncclGetUniqueId", [in_id for in_id, _ in added], "ms")
    show("ncclCommInitRank", [in_init for _, in_init in added], "ms")
    show("both", [sum(both) for both in added], "ms", goal=20)
