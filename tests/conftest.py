import contextlib
import sys
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness.hosts import Host, cluster  # noqa: E402
from harness.job import Job  # noqa: E402
from harness.product import TESTS, Product  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--build-dir", default=TESTS.parent / "build")
    parser.addoption("--torch-env", help="a virtual environment with PyTorch for CUDA 13")


@pytest.fixture(scope="session")
def product(request):
    return Product(request.config.getoption("--build-dir"))


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path / "work")


@pytest.fixture
def nodes(request, product, tmp_path, cleanup):
    """Makes that many nodes, or skips the test."""
    (tmp_path / "jobs").mkdir(exist_ok=True)
    needed = [TESTS.parent, product.build, sys.prefix, sys.base_prefix, tmp_path / "jobs"]
    needed += filter(None, [request.config.getoption("--torch-env")])
    shared = [Path(path).resolve() for path in needed]
    return lambda count: cleanup.enter_context(cluster(count, tmp_path, shared))


@pytest.fixture
def new_job(product, tmp_path, host, cleanup):
    jobs = []

    def make(hosts=None):
        jobs.append(Job(product, tmp_path / "jobs" / str(len(jobs)), hosts or [host]))
        cleanup.callback(jobs[-1].stop)
        return jobs[-1]

    return make


@pytest.fixture
def launch(new_job):
    """A decorator that starts its function as the ranks of a job, and returns the job."""

    def with_options(size=4, hosts=None, **options):
        def start(function):
            job = new_job(hosts)
            job.start_ranks(function, size, **options)
            return job

        return start

    return with_options
