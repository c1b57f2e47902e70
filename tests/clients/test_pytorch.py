"""PyPI's CUDA build of PyTorch under torchrun, with no setting of ours but the preload."""

import pytest

STRATEGIES = ["ddp", "fsdp2"]


@pytest.mark.parametrize("node_count", [0, 2], ids=["this host", "two nodes"])
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_healthy_job_shows_nothing_of_ours(torchrun, nodes, strategy, node_count):
    job = torchrun("train.py", strategy, hosts=nodes(node_count) if node_count else None)
    job.wait_until(job.watchers, "a watcher, without which this would prove nothing")
    assert set(job.finish()) == {0}, job.output()
    assert "trained\n" in job.output()
    assert "hangsight:" not in job.output()
    assert job.leftovers() == []


@pytest.mark.parametrize("strategy, culprit", [("ddp", 2), ("fsdp2", 1)])
@pytest.mark.parametrize("fault", ["skip", "size"])
def test_two_nodes_name_the_rank_that_differs(torchrun, nodes, strategy, culprit, fault):
    job = torchrun("train.py", strategy, "--fault", fault, "--culprit", culprit, hosts=nodes(2))
    for node in job.hosts:
        job.await_text(f"hangsight: rank {culprit} (node{culprit // 2}, pid ", node)
        kind = "diverged" if fault == "skip" else "mismatch"
        job.await_finding(host=node, kind=kind, culprits=[culprit], proven=True)
    job.await_text(" at train.py:52.")
    if fault == "size":
        job.await_text("passed count 5 to an all_reduce where the others passed count 4")


@pytest.mark.parametrize("strategy, culprit", [("ddp", 3), ("fsdp2", 0)])
def test_two_nodes_name_the_rank_that_was_killed(torchrun, nodes, strategy, culprit):
    job = torchrun("train.py", strategy, "--fault", "kill", "--culprit", culprit, hosts=nodes(2))
    # On its own node torchrun ends the other rank at once, perhaps before that can print.
    other = job.hosts[1 - culprit // 2]
    job.await_text(f"hangsight: rank {culprit} (node{culprit // 2}, pid ", other)
    job.await_finding(host=other, kind="gone", culprits=[culprit], proven=True)


def test_rank_that_replays_another_graph_is_named(torchrun):
    job = torchrun("graphs.py", 2)
    job.await_finding(culprits=[2], seq=7, proven=False, blind_spots=["inside_graph"])
    job.await_text("graphs.py:")


@pytest.mark.legal
def test_healthy_replays_show_nothing_of_ours(torchrun):
    job = torchrun("graphs.py", -1)
    assert job.finish() == [0], job.output()
    assert "hangsight:" not in job.output()
    assert job.leftovers() == []
