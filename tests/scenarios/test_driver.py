"""What hangsight asks of the CUDA driver, and how it does without."""

import os

import pytest

from harness.driver_calls import LAUNCHES, driver_calls


@pytest.fixture
def audit(product):
    return product.build / "tests/libtest_driver_audit.so"


@pytest.mark.parametrize("level, records", [("full", 2), ("end", 1), ("off", 0)])
def test_launch_costs_at_most_three_calls_and_none_waits(new_job, level, records):
    job = new_job()
    warming_up, counted = driver_calls(job, level)
    each = ["cuStreamIsCapturing"] + ["cuEventRecord"] * records if records else []
    assert counted == each * LAUNCHES
    assert not [name for name in warming_up if "Synchronize" in name]
    job.assert_silent()


def test_sampled_input_costs_nine_calls_or_ten_and_none_waits(launch, audit, tmp_path):
    calls = tmp_path / "calls"

    def logged(rank):
        return {"LD_AUDIT": audit, "DRIVER_CALLS": calls} if rank == 0 else {}

    @launch(size=2, per_rank=logged, HANGSIGHT_GPU="off", HANGSIGHT_NONFINITE=1)
    def job(r):
        r.world.steps(1)
        r.hold(until="count")
        r.world.all_reduce(1024)
        r.world.all_reduce(1025)
        r.world.sync()
        r.post(f"counted-{r.rank}")
        r.wait("finish")

    job.await_holding()
    before = calls.read_text()
    job.post("count")
    job.wait("counted-0")
    made = calls.read_text().removeprefix(before).split()
    copies = ["cuMemcpyDtoHAsync_v2", "cuMemcpy2DAsync_v2", "cuMemcpyDtoHAsync_v2"]
    assert [name for name in made if "Memcpy" in name] == copies
    assert len(made) == 9 + 10
    assert "Synchronize" not in calls.read_text()
    job.assert_silent()


FAULTS = [("missing", "no_gpu_marks"), ("fails", "driver_error"), ("hangs", "driver_hung")]


@pytest.mark.parametrize("fault, blind_spot", FAULTS)
def test_reporting_goes_on_and_says_what_it_could_not_see(
    launch, audit, tmp_path, fault, blind_spot
):
    cue = tmp_path / "cue"

    @launch(LD_AUDIT=audit, DRIVER_FAULT=fault, DRIVER_CUE=cue)
    def job(r):
        r.world.steps(3)
        r.hold(until="broken")
        r.world.steps(3)
        if r.rank == 2:
            os._exit(1)
        r.world.steps(1)

    job.await_holding()
    cue.touch()
    job.post("broken")
    job.await_finding(kind="gone", culprits=[2], seq=7, proven=False)
    # Launches after a failure go unmarked, which is a blind spot of its own.
    job.wait_until(lambda: blind_spot in job.saved()["findings"][0]["blind_spots"], blind_spot)
    assert not job.saved()["findings"][0]["proven"]


@pytest.mark.parametrize("fault", [fault for fault, _ in FAULTS])
def test_healthy_job_ends_as_usual(launch, audit, tmp_path, fault):
    @launch(LD_AUDIT=audit, DRIVER_FAULT=fault, DRIVER_CUE=tmp_path, HANGSIGHT_WARN_AFTER="2s")
    def job(r):
        r.world.steps(2000)
        r.world.destroy()

    assert job.finish() == [0] * 4
    assert job.saved() is None
