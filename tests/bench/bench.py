"""What the benchmarks share."""

import argparse
import contextlib
import tempfile
from pathlib import Path

from harness.hosts import cluster
from harness.product import TESTS, Product


def product_and_runs(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--build-dir", default=TESTS.parent / "build")
    parser.add_argument("--runs", type=int, default=30)
    options = parser.parse_args()
    return Product(options.build_dir), options.runs


@contextlib.contextmanager
def scratch_cluster(product, count):
    """Yields nodes, and a directory for jobs that they all see."""
    with tempfile.TemporaryDirectory() as scratch:
        jobs = Path(scratch) / "jobs"
        jobs.mkdir()
        with cluster(count, Path(scratch), [TESTS.parent, product.build, jobs]) as nodes:
            yield nodes, jobs
