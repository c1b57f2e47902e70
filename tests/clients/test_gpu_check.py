"""tools/dev gpu-check, on the stand-in."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness.mailbox import wait_until
from harness.product import TESTS


@pytest.fixture
def gpu_check(product, torch_python, tmp_path, cleanup):
    def start(*arguments, **settings):
        command = [TESTS.parent / "tools/dev", "gpu-check", "--python", torch_python]
        process = subprocess.Popen(
            [*command, "--hangsight", product.executable, *arguments],
            env={"PATH": os.environ["PATH"], "TMPDIR": tmp_path, **settings},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        cleanup.enter_context(process)
        cleanup.callback(process.kill)
        return process

    return start


def finish(process):
    return process.communicate()[0], process.returncode


def outcomes(output):
    lines = re.findall(r"^(pass|FAIL|skipped) +(\w+)", output, re.MULTILINE)
    return {check: outcome for outcome, check in lines}


def job_processes(directory):
    """Launchers, ranks and watchers all have a job's directory among their settings."""
    pids = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.fsencode(directory / "gpu-check-") in (process / "environ").read_bytes():
                pids.append(int(process.name))
    return pids


def test_every_check_passes_with_ranks_that_share_a_gpu(gpu_check, tmp_path):
    # Settings for the user's own jobs must not reach ours.
    settings = {"HANGSIGHT_ACTION": "report", "HANGSIGHT_ON_FINDING": f"touch {tmp_path}/hook"}
    output, status = finish(gpu_check("--brief", FAKEGPU_DEVICES="2", **settings))
    passing = ["results", "graphs", "stamp", "silence"]
    passing += ["missed", "mismatch", "killed", "stop", "overhead"]
    assert outcomes(output) == dict.fromkeys(passing, "pass") | {"training": "skipped"}, output
    assert status == 0
    assert "sharing GPUs" in output
    assert "9 passed, 0 failed, 1 skipped, on the stand-in" in output
    assert re.findall(r"HANGSIGHT_GPU=(\w+) +[-+]\d", output) == ["off", "end", "full"]
    assert job_processes(tmp_path) == []
    assert list(tmp_path.glob("gpu-check-*")) == []
    assert not (tmp_path / "hook").exists()


def test_library_that_does_nothing_fails(gpu_check, tmp_path):
    output, status = finish(gpu_check("--patience=1", "killed", HANGSIGHT_DISABLE="1"))
    assert (outcomes(output), status) == ({"killed": "FAIL"}, 1), output
    assert "in vain for hangsight to be watching 3 of 3 ranks" in output
    (kept,) = tmp_path.glob("gpu-check-*")
    assert f"reports are in {kept}\n" in output
    assert job_processes(tmp_path) == []


def test_job_ends_with_a_killed_checker(gpu_check, tmp_path):
    checker = gpu_check("--patience=600", "missed", HANGSIGHT_DISABLE="1")
    wait_until(lambda: list(tmp_path.glob("*/*/ready-0.json")), lambda: "a job to start")
    assert job_processes(tmp_path)
    checker.send_signal(signal.SIGKILL)
    wait_until(lambda: not job_processes(tmp_path), lambda: "the job to end")


@pytest.mark.skipif(shutil.which("hangsight") is not None, reason="hangsight is installed")
def test_nothing_is_downloaded_for_a_build(torch_python, tmp_path):
    shutil.copytree(TESTS.parent / "tools", tmp_path / "tools")
    done = subprocess.run(
        [tmp_path / "tools/dev", "gpu-check", "--python", torch_python],
        env={
            "PATH": os.environ["PATH"],
            "XDG_CACHE_HOME": tmp_path / "cache",
            "CUDA_HOME": tmp_path,
        },
        capture_output=True,
        text=True,
    )
    assert "cannot install, since DEV_OFFLINE is set" in done.stderr
    assert "there is no build, and none could be made" in done.stderr
    assert done.returncode == 2
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize(
    "arguments, settings, cause",
    [
        (["--python", sys.executable], {}, "has no working PyTorch"),
        (["--python", "no-such-python"], {}, "there is no Python 'no-such-python'"),
        ([], {"FAKEGPU_DEVICES": "0"}, "no GPU that PyTorch can use"),
        (["--hangsight", "no/hangsight"], {}, "cannot run no/hangsight: No such file"),
        (["speed"], {}, "there is no check 'speed'"),
    ],
    ids=["pytorch", "python", "gpu", "hangsight", "check"],
)
def test_what_is_missing_is_named(gpu_check, arguments, settings, cause):
    output, status = finish(gpu_check(*arguments, **settings))
    assert cause in output
    assert (outcomes(output), status) == ({}, 2)
