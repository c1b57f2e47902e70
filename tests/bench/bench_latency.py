"""How long after a fault the verdict is printed. `tools/dev bench` runs this."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from harness.hosts import cluster
from harness.job import Job
from harness.product import TESTS, Product

NODES, RANKS = 2, 4


def measure(product, directory, nodes, fault):
    """Seconds from just before the fault until every node has printed the culprit."""

    def rank(r):
        r.world.steps(20)
        r.wait("go")
        r.world.steps(20 + r.size)
        if r.rank == 2:
            r.post("fault", str(time.monotonic()).encode())
            if fault == "death":
                r.die()
        r.world.all_reduce(9 if r.rank == 2 else 8)
        r.world.sync()

    job = Job(product, directory, nodes)
    try:
        job.start_ranks(rank, RANKS)
        job.await_coverage(RANKS)
        job.post("go")
        for node in nodes:
            job.await_text("hangsight: rank 2 ", node)
        return time.monotonic() - float(job.wait("fault"))
    finally:
        job.stop()
        job.finish()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build-dir", default=TESTS.parent / "build")
    parser.add_argument("--runs", type=int, default=30)
    options = parser.parse_args()
    product = Product(options.build_dir)
    print(f"Fault to verdict on every node: {RANKS} ranks on {NODES} nodes, on fakegpu")
    with tempfile.TemporaryDirectory() as scratch:
        jobs = Path(scratch) / "jobs"
        jobs.mkdir()
        with cluster(NODES, Path(scratch), [TESTS.parent, product.build, jobs]) as nodes:
            for fault in ("mismatch", "death"):
                times = sorted(
                    1000 * measure(product, jobs / f"{fault}-{run}", nodes, fault)
                    for run in range(options.runs)
                )
                print(
                    f"  {fault:9} median {statistics.median(times):4.0f} ms,"
                    f" best {times[0]:4.0f} ms, worst {times[-1]:4.0f} ms, {len(times)} runs"
                )


if __name__ == "__main__":
    main()
