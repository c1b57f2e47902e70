import shlex
import shutil

import pytest
from machines import CONTAINED, TEMPLATES, TRAINER


@pytest.fixture
def mpirun(machines):
    """Starts four ranks on two nodes, and lets them go on once all are watched."""
    if shutil.which("orted") is None:
        pytest.skip("needs Open MPI 4, which tools/dev test --all installs")
    site = machines(2)
    here, there = site.nodes
    # In place of ssh. Like it, it passes on none of the caller's environment.
    login = there.wrap([*CONTAINED, "sh", "-c"], site.environment(there))
    agent = site.job.directory / "agent"
    agent.write_text(f'#!/bin/sh\nshift\nexec {shlex.join(login)} "$*"\n')
    agent.chmod(0o755)
    options = ["--allow-run-as-root", "--bind-to", "none", "--leave-session-attached"]
    options += ["--mca", "plm_rsh_agent", agent, "--mca", "pml", "ob1", "--mca", "btl", "tcp,self"]
    options += ["-n", 4, "--host", "node0:2,node1:2"]

    def start(*arguments, **settings):
        # Not contained, since the agent finds the other node by a pid.
        site.job.start(here, [TEMPLATES / "mpirun.sh", *options, *TRAINER, *arguments], **settings)
        site.job.await_text("hangsight: watching 4 of 4 ranks on 2 nodes")
        site.job.post("go")
        return site, site.status_of(site.job.processes[0])

    return start


def test_a_healthy_job_says_that_it_is_watched(mpirun):
    site, status = mpirun("healthy")
    assert status == 0, site.job.output()
    assert f"hangsight: reports go to {site.work}/hangsight-reports\n" in site.job.output()
    assert site.culprits() == []


def test_a_hang_ends_with_86(mpirun):
    site, status = mpirun("skip", HANGSIGHT_GRACE="1s")
    assert status == 86, site.job.output()
    assert site.culprits() == [[1]]


def test_a_stuck_gpu_ends_with_87(mpirun):
    site, status = mpirun("stuck", "node1", HANGSIGHT_HARDWARE_LIMIT="3s")
    assert status == 87, site.job.output()
