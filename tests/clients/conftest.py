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
