"""PyPI's CUDA build of PyTorch under torchrun, with no setting of ours but the preload."""

from pathlib import Path

import pytest

TRAIN = Path(__file__).with_name("train.py")
STRATEGIES = ["ddp", "fsdp2"]


@pytest.fixture
def torchrun(new_job, torch_python):
    """Starts four ranks, on this host or spread over nodes."""

    def start(*arguments, hosts=None):
        job = new_job(hosts)
        for index, host in enumerate(job.hosts):
            command = [torch_python, "-m", "torch.distributed.run"]
            command += ["--nproc-per-node", 4 // len(job.hosts)]
            if hosts is None:
                command += ["--standalone", "--local-addr", host.address]
            else:
                command += ["--nnodes", len(hosts), "--node-rank", index]
                command += ["--master-addr", hosts[0].address, "--master-port", 29500]
            job.start(host, [*command, TRAIN, *arguments], OMP_NUM_THREADS=1)
        return job

    return start


@pytest.mark.parametrize("node_count", [0, 2], ids=["this host", "two nodes"])
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_healthy_job_shows_nothing_of_ours(torchrun, nodes, strategy, node_count):
    job = torchrun(strategy, hosts=nodes(node_count) if node_count else None)
    job.wait_until(job.watchers, "a watcher, without which this would prove nothing")
    assert set(job.finish()) == {0}, job.output()
    assert "trained\n" in job.output()
    assert "hangsight:" not in job.output()
    assert job.leftovers() == []


@pytest.mark.parametrize("strategy, culprit", [("ddp", 2), ("fsdp2", 1)])
@pytest.mark.parametrize("fault", ["skip", "size"])
def test_two_nodes_name_the_rank_that_differs(torchrun, nodes, strategy, culprit, fault):
    job = torchrun(strategy, "--fault", fault, "--culprit", culprit, hosts=nodes(2))
    for node in job.hosts:
        job.await_text(f"hangsight: rank {culprit} (node{culprit // 2}, pid ", node)
        job.await_finding(host=node, kind="mismatch", culprits=[culprit], proven=True)
    if fault == "size":
        job.await_text("passed count 5 to an all_reduce where the others passed count 4")


@pytest.mark.parametrize("strategy, culprit", [("ddp", 3), ("fsdp2", 0)])
def test_two_nodes_name_the_rank_that_was_killed(torchrun, nodes, strategy, culprit):
    job = torchrun(strategy, "--fault", "kill", "--culprit", culprit, hosts=nodes(2))
    # On its own node torchrun ends the other rank at once, perhaps before that can print.
    other = job.hosts[1 - culprit // 2]
    job.await_text(f"hangsight: rank {culprit} (node{culprit // 2}, pid ", other)
    job.await_finding(host=other, kind="gone", culprits=[culprit], proven=True)
