import pytest

from harness.product import TESTS


@pytest.fixture
def torchrun_command(torch_python):
    """What a host runs for its share of four ranks. `hosts` is None for this host alone."""

    def make(host, hosts):
        command = [torch_python, "-m", "torch.distributed.run"]
        if hosts is None:
            return [*command, "--nproc-per-node", 4, "--standalone", "--local-addr", host.address]
        command += ["--nproc-per-node", 4 // len(hosts)]
        command += ["--nnodes", len(hosts), "--node-rank", hosts.index(host)]
        return [*command, "--master-addr", hosts[0].address, "--master-port", 29500]

    return make


@pytest.fixture
def torchrun(new_job, torchrun_command):
    """Starts one of the programs in `jobs` as four ranks, on this host or spread over nodes."""

    def start(program, *arguments, hosts=None, **settings):
        job = new_job(hosts)
        for host in job.hosts:
            command = [*torchrun_command(host, hosts), TESTS / "clients/jobs" / program, *arguments]
            job.start(host, command, OMP_NUM_THREADS=1, **settings)
        return job

    return start
