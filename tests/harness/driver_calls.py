"""Counts what hangsight asks of the CUDA driver, on a rank's own thread."""

LAUNCHES = 100


def launches_twice(launches):
    def rank(r):
        r.world.steps(1)
        # A queue as long as any later one, so that there are events to use again.
        end_kernel = r.gpu.endless_kernel()
        for _ in range(launches):
            r.world.all_reduce()
        end_kernel()
        r.world.sync()
        r.hold(until="count")
        r.world.steps(launches)
        r.post(f"counted-{r.rank}")
        r.wait("finish")

    return rank


def driver_calls(job, level):
    """Starts two ranks. Returns the first's calls while it warms up, and in LAUNCHES launches."""
    log = job.directory / "driver-calls"
    log.touch()
    audit = {"LD_AUDIT": job.product.build / "tests/libtest_driver_audit.so", "DRIVER_CALLS": log}

    def drained():
        members = job.await_coverage(2)["communicators"][0]["members"]
        return level == "off" or {member["unfinished"] for member in members} == {0}

    job.start_ranks(
        launches_twice(LAUNCHES), 2, lambda rank: {} if rank else audit, HANGSIGHT_GPU=level
    )
    job.await_holding()
    job.wait_until(drained, "the queue to drain")
    before = log.read_text()
    job.post("count")
    job.wait("counted-0")
    return before.split(), log.read_text().removeprefix(before).split()
