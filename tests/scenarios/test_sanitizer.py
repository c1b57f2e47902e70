"""A sanitizer's report reaches the tests even from a watcher, which has no stderr."""

import os
import signal

import pytest


@pytest.mark.parametrize("where", ["this host", "a node"])
def test_crash_of_a_watcher_is_seen_although_the_job_succeeds(launch, product, nodes, where):
    if product.sanitizer is None:
        pytest.skip("needs a sanitizer, as in tools/dev sanitize")

    @launch(size=1, hosts=nodes(1) if where == "a node" else None)
    def job(r):
        r.world.steps(1)
        r.hold()

    job.await_coverage(1)
    (watcher,) = job.watchers()
    os.kill(watcher, signal.SIGSEGV)
    job.wait_until(lambda: watcher not in job.watchers(), "the watcher to die")
    job.assert_silent()
    (report,) = product.sanitizer.take_reports()
    assert f"=={watcher}==ERROR: " in report
    assert "RunWatcher" in report
