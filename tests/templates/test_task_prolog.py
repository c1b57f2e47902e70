import shlex

import pytest
from machines import TEMPLATES, TRAINER

FIRST, SECOND = (f"/opt/hangsight-{version}/lib/libhangsight.so" for version in (1, 2))
SHOW = ("sh", "-c", 'echo "${LD_PRELOAD:--} ${HANGSIGHT_ACTION:--} ${HANGSIGHT_LOG_LEVEL:--}"')


@pytest.fixture
def cluster(slurm):
    return slurm(2, TaskProlog=TEMPLATES / "slurm-task-prolog.sh")


def given(cluster, **settings):
    """All that a task prints, which must be its own line alone."""
    done = cluster.attempt("srun", "--quiet", *SHOW, **settings)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def test_an_unchanged_job_is_reported_and_left_running(cluster):
    site = cluster.machines
    command = shlex.join(map(str, ["srun", *TRAINER, "skip"]))
    job = cluster.submit("--nodes=2", "--ntasks-per-node=2", "--wrap", command)
    cluster.wait(lambda: "watching 4 of 4 ranks on 2 nodes" in cluster.output(job), "its notice")
    site.job.post("go")
    cluster.wait(lambda: "cannot recover" in cluster.output(job), "the verdict")
    cluster.wait(lambda: site.culprits() == [[1]], "the report")
    assert "Stopping the job" not in cluster.output(job)
    assert cluster.show(job)["JobState"] == "RUNNING"


def test_it_respects_what_the_user_has_set(cluster):
    assert given(cluster) == [FIRST, "report", "info"]
    assert given(cluster, LD_PRELOAD="libm.so.6") == [f"libm.so.6:{FIRST}", "report", "info"]
    chosen = {"HANGSIGHT_ACTION": "stop", "HANGSIGHT_LOG_LEVEL": "warn"}
    assert given(cluster, **chosen) == [FIRST, "stop", "warn"]
    assert given(cluster, HANGSIGHT_DISABLE=1) == ["-", "-", "-"]
    own = str(cluster.machines.product.library)
    assert given(cluster, LD_PRELOAD=own) == [own, "-", "-"]

    # The prolog runs for the batch script, and again for its step.
    job = cluster.submit("--wrap", shlex.join(["srun", "--quiet", *SHOW]))
    cluster.finish(job)
    assert cluster.output(job).split() == [FIRST, "report", "info"]


def test_one_link_upgrades_rolls_back_and_turns_it_off(cluster):
    site = cluster.machines
    site.install("hangsight-2")
    assert given(cluster)[0] == SECOND
    site.point_at("hangsight-1")
    assert given(cluster)[0] == FIRST

    (site.opt / "hangsight-2/lib/libhangsight.so").unlink()
    for target in ("hangsight-2", "nowhere", None):
        site.point_at(target)
        assert given(cluster) == ["-", "-", "-"]
