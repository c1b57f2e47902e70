"""Jobs with a finding that can still go on, or have work to finish, and must not be stopped."""

import os
import signal
import sys
import time

import pytest

from harness import nccl

pytestmark = pytest.mark.legal


def test_rank_0_prepares_for_ten_graces(launch):
    @launch(HANGSIGHT_WARN_AFTER="2s")
    def job(r):
        r.world.steps(1)
        if r.rank == 0:
            r.wait("prepared")
        r.world.steps(2)

    job.await_waited(10)
    job.post("prepared")
    assert job.finish() == [0] * 4


@pytest.mark.alone
def test_mismatch_that_waits_for_a_late_rank_for_ten_graces(launch):
    @launch(FAKEGPU_MISMATCH="complete")
    def job(r):
        r.world.steps(1)
        if r.rank == 3:
            r.wait("arrive")
        r.world.all_reduce(4096 if r.rank == 0 else 4094)
        r.world.steps(3)

    job.await_waited(10)
    job.post("arrive")
    assert job.finish() == [0] * 4


def test_survivors_rebuild_after_their_own_timeout(launch):
    @launch(HANGSIGHT_GRACE="6s", HANGSIGHT_WARN_AFTER="2s")
    def job(r):
        r.world.steps(1)
        if r.rank == 3:
            r.die()
        r.world.all_reduce()
        r.wait("timeout")
        r.world.abort()
        again = r.init(range(3), "again")
        again.steps(3)
        # A wait of more than a grace, which the old proof must not count against it.
        if r.rank == 0:
            r.wait("go")
        again.steps(1)

    job.await_text("Stopping the job in 6 s")
    job.post("timeout")
    job.await_waited(7)
    job.post("go")
    assert job.finish() == [0, 0, 0, -signal.SIGKILL]


@pytest.mark.parametrize("writer", ["rank", "grandchild"])
def test_emergency_checkpoint_is_finished_first(launch, writer):
    @launch(HANGSIGHT_GRACE="3s")
    def job(r):
        r.world.steps(1)
        if r.rank == 3:
            r.die()
        if r.rank == 0 and (writer == "rank" or os.fork() == 0):
            if writer == "grandchild" and os.fork() != 0:
                os._exit(os.wait()[1])
            with open("part", "wb", buffering=0) as checkpoint:
                while not r.mailbox.has("enough"):
                    checkpoint.write(bytes(32 << 10))
                    time.sleep(0.02)
            os.rename("part", "checkpoint")
            if writer == "grandchild":
                os._exit(0)
        if r.rank == 0:
            signal.pause()
        r.world.steps(1)

    job.await_text("rank 0 is writing, perhaps a checkpoint")
    job.await_waited(6)
    job.post("enough")
    assert job.finish() == [86, 86, 86, -signal.SIGKILL]
    assert (job.hosts[0].workdir / "checkpoint").exists()


@pytest.mark.alone
def test_one_orphaned_pair_does_not_stop_a_fleet(launch):
    @launch(size=3)
    def job(r):
        lost, working = [
            r.init([0, n], f"pair-{n}", gpu=nccl.Gpu(r.rank)) if r.rank in (0, n) else None
            for n in (1, 2)
        ]
        if r.rank < 2:
            (lost.send if r.rank == 1 else lost.recv)(1 - r.rank)
            lost.sync()
        if r.rank == 1:
            r.wait("working")
            sys.exit(1)
        if r.rank == 0:
            lost.recv(1)
        while True:
            working.steps(1)
            r.post("working")
            time.sleep(0.01)

    job.await_finding(kind="gone", culprits=[1], waiting=[0], proven=True)
    job.await_text("eaving the job alone while ranks 0,2 are getting on")
    assert job.await_waited(5)["actions"] == []
    assert [process.poll() for process in job.processes] == [None, 1, None]


def test_survivors_that_rebuilt_are_not_stopped_with_the_rank_they_left_behind(launch):
    @launch(size=3)
    def job(r):
        r.world.steps(1)
        if r.rank == 2:
            r.wait("rebuilt")
            r.world.steps(1)
        r.world.abort()
        again = r.init(range(2), "again")
        again.steps(1)
        r.post("rebuilt")
        r.hold()
        again.steps(1)

    job.wait_until(job.processes[2].poll, "rank 2 to be stopped")
    assert job.finish() == [0, 0, 86]


def test_stopping_one_job_leaves_its_neighbour_alone(launch):
    @launch(size=2, HANGSIGHT_WARN_AFTER="1h")
    def neighbour(r):
        r.world.steps(1)
        if r.rank == 0:
            r.wait("go")
        r.world.steps(1)

    neighbour.await_coverage(2)

    @launch(size=2, HANGSIGHT_WARN_AFTER="1h")
    def hung(r):
        r.world.all_reduce(1 + r.rank)
        r.world.sync()

    hung.wait_until(lambda: [p.poll() for p in hung.processes] == [86, 86], "the stop")
    assert len(hung.watchers()) == 1
    neighbour.post("go")
    assert neighbour.finish() == [0, 0]
    assert neighbour.output() == ""
