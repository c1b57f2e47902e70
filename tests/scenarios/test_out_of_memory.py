"""Ranks that the kernel kills for lack of memory."""

import contextlib
import os
import signal
import sys
from pathlib import Path

import pytest

from harness.mailbox import wait_until

LIMIT = 200 << 20


def own_memory_cgroup():
    """Its directory, and the files that limit a child's memory and keep it from swapping."""
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    names = {controllers: name for _, controllers, name in lines}
    if "memory" in names:
        return f"/sys/fs/cgroup/memory{names['memory']}", "limit_in_bytes", "swappiness"
    return f"/sys/fs/cgroup{names.get('')}", "max", "swap.max"


@pytest.fixture
def limited(cleanup):
    """A prefix that runs a command in a new cgroup with little memory, below the test's own."""
    parent, limit, swap = own_memory_cgroup()
    cgroup = Path(parent) / f"hangsight-test-{os.getpid()}"

    def removed():
        with contextlib.suppress(OSError):
            cgroup.rmdir()
        return not cgroup.exists()

    try:
        cgroup.mkdir()
        cleanup.callback(wait_until, removed, lambda: f"{cgroup} to be empty")
        for name, value in [(limit, LIMIT), (swap, 0)]:
            with (cgroup / f"memory.{name}").open("r+") as file:
                file.write(str(value))
    except OSError as error:
        pytest.skip(f"cannot make a memory cgroup: {error}")
    return ["sh", "-c", 'echo $$ >"$0" && exec "$@"', cgroup / "cgroup.procs"]


def test_rank_that_ran_out_of_memory_is_told_from_one_killed_after_it(limited, launch):
    @launch(size=3, prefix=limited)
    def job(r):
        r.world.steps(1)
        if r.rank == 1:
            r.hold("go")
            hoard = []
            while True:
                hoard.append(b"x" * (1 << 20))
        r.world.steps(1)

    job.await_coverage(3)
    job.post("go")
    job.await_text("was killed for lack of memory")
    assert job.processes[1].wait() == -signal.SIGKILL
    job.processes[2].kill()
    job.wait_until(lambda: not job.saved()["ranks"][2]["alive"], "the second departure")
    assert [rank["out_of_memory"] for rank in job.saved()["ranks"]] == [False, True, False]


def test_kill_of_another_process_does_not_explain_an_exit(limited, launch, probe):
    @launch(size=1, prefix=limited, LD_PRELOAD=probe.library)
    def job(r):
        import subprocess

        r.world.steps(1)
        r.hold("go")
        hoard = "hoard = []\nwhile True: hoard.append(b'x' * (1 << 20))"
        sys.exit(-subprocess.run([sys.executable, "-c", hoard]).returncode)

    probe.await_sites(1)
    job.post("go")
    _, process = probe.await_process(lambda seen: seen["departed"])
    assert job.processes[0].wait() == signal.SIGKILL
    assert not process["out_of_memory"]
