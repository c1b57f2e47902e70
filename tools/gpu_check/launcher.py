"""Usage: launcher.py RANKS GPUS PROGRAM [ARGUMENT...]

Forks the ranks, which saves importing PyTorch in each, and posts their exit statuses. When its
input ends, however the checker did, it kills whatever is left of the job.
"""

import contextlib
import ctypes
import os
import resource
import select
import signal
import sys
import traceback
from pathlib import Path
from typing import NoReturn

from programs import PROGRAMS
from rank import Rank, post

PR_SET_CHILD_SUBREAPER = 36


def be_rank(rank: Rank, program: str, arguments: list[str]) -> NoReturn:
    try:
        PROGRAMS[program](rank, *arguments)
    except Exception as error:
        traceback.print_exc()
        rank.post("error", f"{type(error).__name__}: {error}")
        # An orderly exit could wait for the other ranks.
        os._exit(1)
    sys.exit(0)


def post_statuses_until_input_ends(ranks: dict[int, int]) -> None:
    while not select.select([sys.stdin], [], [], 0.01)[0]:
        for pid in list(ranks):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                post("status", ranks.pop(pid), os.waitstatus_to_exitcode(status))


def children() -> list[int]:
    pids = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            parent = (process / "stat").read_bytes().rpartition(b")")[2].split()[1]
            if int(parent) == os.getpid():
                pids.append(int(process.name))
    return pids


def kill_descendants() -> None:
    while pids := children():
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
        for pid in pids:
            os.waitpid(pid, 0)


def main() -> None:
    size, gpus, program, *arguments = sys.argv[1:]
    # Watchers detach themselves, and so come to us.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ranks = {}
    for number in range(int(size)):
        pid = os.fork()
        if pid == 0:
            be_rank(Rank(number, int(size), int(gpus)), program, arguments)
        ranks[pid] = number
    try:
        post_statuses_until_input_ends(ranks)
    finally:
        kill_descendants()
    # PyTorch's own exit is slow.
    os._exit(0)


if __name__ == "__main__":
    main()
