import re

from machines import TEMPLATES


def test_a_hang_is_stopped_and_training_resumes_from_its_checkpoint(torchrun_directory, machines):
    site = machines(1)
    launcher = site.start(
        site.nodes[0],
        *(TEMPLATES / "torchrun-elastic.sh", TEMPLATES / "resumable.py"),
        PATH=site.path_with(torchrun_directory),
        FAKEGPU_DEVICES=2,
        HANGSIGHT_GRACE="1s",
    )
    assert site.status_of(launcher) == 0, site.job.output()

    output = site.job.output()
    steps = [int(step) for step in re.findall(r"step (\d+) of 10", output)]
    assert steps == [1, 2, 3, 4, 5, 6, 5, 6, 7, 8, 9, 10], output
    assert f"hangsight: reports go to {site.work}/hangsight-reports\n" in output
    assert "hangsight: watching 2 of 2 ranks on 1 node" in output
    assert "status 86" in output
    assert site.culprits() == [[1]]
