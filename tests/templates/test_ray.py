from pathlib import Path

import pytest
from machines import TEMPLATES

from harness.product import TESTS

HERE = Path(__file__).parent


@pytest.fixture
def ray(installed, machines):
    python = installed("--ray-env") / "bin/python"
    site = machines(1)

    def start(fault):
        return site, site.start(
            site.nodes[0],
            *(python, HERE / "ray_driver.py", site.nodes[0].address, fault),
            PYTHONPATH=f"{TESTS}:{HERE}:{TEMPLATES}",
            RAY_USAGE_STATS_ENABLED=0,
            # It would kill workers for what other processes of this machine use.
            RAY_memory_monitor_refresh_ms=0,
            HANGSIGHT_GRACE="1s",
        )

    return start


def test_a_hang_among_actors_ends_the_driver_with_86(ray):
    site, driver = ray("skip")
    site.job.await_text("hangsight: watching 2 of 2 ranks on 1 node")
    site.job.post("go")
    assert site.status_of(driver) == 86, site.job.output()
    assert f"hangsight: reports go to {site.work}/hangsight-reports/" in site.job.output()
    assert "cannot recover" in site.job.output().split("ActorDiedError")[-1]
    assert len(site.culprits()) == 1


def test_another_failure_is_raised_as_it_was(ray):
    site, driver = ray("raise")
    assert site.status_of(driver) == 1, site.job.output()
    assert "ValueError: no such data set" in site.job.output()
    assert "During handling" not in site.job.output()
