"""What the benchmarks share."""

import contextlib
import dataclasses
import functools
import platform
import statistics
import sys
import tempfile
from pathlib import Path

from harness.hosts import cluster
from harness.product import TESTS, Product


@dataclasses.dataclass
class Bench:
    product: Product
    torch_env: Path | None
    asked_runs: int | None
    python_directory: Path | None

    def runs(self, usual):
        return self.asked_runs or usual

    def pythons(self):
        """The interpreters whose frames are read, by version; this one if no others are given."""
        found = self.python_directory.glob("3.*[0-9]/complete") if self.python_directory else []
        by_minor = sorted((path.parent for path in found), key=lambda path: int(path.suffix[1:]))
        own = {platform.python_version(): sys.executable}
        return {path.name: path / "bin/python" for path in by_minor} or own

    @functools.cached_property
    def torch_python(self):
        if self.torch_env is None:
            sys.exit("this benchmark needs --torch-env, which tools/dev bench passes")
        return self.product.torch_python(self.torch_env)

    @contextlib.contextmanager
    def cluster(self, count):
        """Yields nodes, and a directory for jobs that they all see."""
        with tempfile.TemporaryDirectory() as scratch:
            jobs = Path(scratch) / "jobs"
            jobs.mkdir()
            with cluster(count, Path(scratch), [TESTS.parent, self.product.build, jobs]) as nodes:
                yield nodes, jobs


def heading(text):
    print(f"\n{text}", flush=True)


def figure(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def show(label, values, unit, goal=None):
    """Prints a median with its spread. `goal` is the most that the median should be."""
    median = statistics.median(values)
    line = f"  {label:52}{figure(median):>8} {unit:6}"
    line += f" {figure(min(values))} to {figure(max(values))}, n={len(values)}"
    if goal is not None:
        line += f"; goal {figure(goal)}: {'met' if median <= goal else 'MISSED'}"
    print(line, flush=True)
