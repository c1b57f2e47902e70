"""HANGSIGHT_ACTION=error, as PyTorch's watchdog meets it."""


def test_watchdog_raises_the_verdict_and_ends_the_job_itself(torchrun):
    settings = {"HANGSIGHT_ACTION": "error", "HANGSIGHT_GRACE": "8s"}
    job = torchrun("skipped_block.py", TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC=100, **settings)
    assert job.finish() == [1]
    printed, _, root_cause = job.output().partition("Root Cause")
    assert "Last error:\nhangsight: rank 1 (" in printed
    assert "skipped an all_gather at skipped_block.py:20" in root_cause
    assert job.saved()["actions"][0]["action"] == "error"
    assert job.saved()["findings"][0]["culprits"] == [1]
