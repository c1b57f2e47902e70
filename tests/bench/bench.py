"""What the benchmarks share."""

import contextlib
import dataclasses
import statistics
import tempfile
from pathlib import Path

from harness.hosts import cluster
from harness.product import TESTS, Product


@dataclasses.dataclass
class Bench:
    product: Product
    torch_env: Path | None
    asked_runs: int | None

    def runs(self, usual):
        return self.asked_runs or usual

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
