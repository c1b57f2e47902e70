"""PyPI's Lightning, which starts its own ranks."""

from pathlib import Path

import pytest

from harness.product import TESTS

EXAMPLE = TESTS.parent / "examples/lightning_metric.py"


@pytest.fixture
def lightning_packages(request):
    path = request.config.getoption("--lightning-env")
    if path is None:
        pytest.skip("needs Lightning, which tools/dev test --all installs")
    (packages,) = Path(path).resolve().glob("lib/*/site-packages")
    return packages


def test_metric_that_only_some_ranks_log(new_job, lightning_packages, torch_python):
    job = new_job()
    (host,) = job.hosts
    job.start(
        host,
        [torch_python, EXAMPLE],
        PYTHONPATH=lightning_packages,
        OMP_NUM_THREADS=1,
        GLOO_SOCKET_IFNAME=host.interface,
    )
    found = job.await_finding(kind="diverged", groups=[[0, 1], [2, 3]], culprits=[], proven=True)
    fit = f"{EXAMPLE.name}:{len(EXAMPLE.read_text().splitlines())}"
    assert f"ranks 0-1 called an all_reduce at {fit} via logger_connector/" in found["summary"]
    assert f"ranks 2-3 an all_reduce at {fit} via callbacks/model_checkpoint.py" in found["summary"]
    job.await_text("hangsight: ranks took different paths: ranks 0-1 ")
    assert "timeout" not in job.output().lower()
