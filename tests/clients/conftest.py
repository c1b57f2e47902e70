import subprocess
from pathlib import Path

import pytest

from harness.product import TESTS


@pytest.fixture(scope="session")
def torch_env(request):
    path = request.config.getoption("--torch-env")
    if path is None:
        pytest.skip("needs PyTorch, which tools/dev test --all installs")
    return Path(path).resolve()


@pytest.fixture(scope="session")
def torch_python(torch_env, product):
    """A Python whose PyTorch loads the stand-ins in place of NVIDIA's libraries."""
    overlay = product.build / "torch"
    script = TESTS.parent / "tools/fakegpu/overlay.py"
    subprocess.run([torch_env / "bin/python", script, product.stand_ins, overlay], check=True)
    return overlay / "bin/python"


@pytest.fixture
def torchrun(new_job, torch_python):
    """Starts one of the programs in `jobs` as four ranks, on this host or spread over nodes."""

    def start(program, *arguments, hosts=None, **settings):
        job = new_job(hosts)
        for index, host in enumerate(job.hosts):
            command = [torch_python, "-m", "torch.distributed.run"]
            command += ["--nproc-per-node", 4 // len(job.hosts)]
            if hosts is None:
                command += ["--standalone", "--local-addr", host.address]
            else:
                command += ["--nnodes", len(hosts), "--node-rank", index]
                command += ["--master-addr", hosts[0].address, "--master-port", 29500]
            command += [TESTS / "clients/jobs" / program, *arguments]
            job.start(host, command, OMP_NUM_THREADS=1, **settings)
        return job

    return start
