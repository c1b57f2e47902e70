"""How long after a fault the verdict is printed. `tools/dev bench` runs this."""

import statistics
import time

from bench import product_and_runs, scratch_cluster

from harness.job import Job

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
    product, runs = product_and_runs(__doc__)
    print(f"Fault to verdict on every node: {RANKS} ranks on {NODES} nodes, on fakegpu")
    with scratch_cluster(product, NODES) as (nodes, jobs):
        for fault in ("mismatch", "death"):
            times = sorted(
                1000 * measure(product, jobs / f"{fault}-{run}", nodes, fault)
                for run in range(runs)
            )
            print(
                f"  {fault:9} median {statistics.median(times):4.0f} ms,"
                f" best {times[0]:4.0f} ms, worst {times[-1]:4.0f} ms, {len(times)} runs"
            )


if __name__ == "__main__":
    main()
