"""Once a thread has made a call from some place, the same call again costs it nothing dear."""

import ctypes
import json
import re
import threading
from collections import Counter

import pytest

from harness.product import TESTS

pytestmark = pytest.mark.not_under("asan", "tsan", reason="they allocate and lock by themselves")

NOTHING = {"allocations": 0, "shared_locks": 0, "loader_locks": 0, "system_calls": {}}


class CostCounter:
    def __init__(self, product, directory):
        self.traces = directory / "traces"
        self.traces.mkdir()
        self.settings = {"LD_LIBRARY_PATH": product.empty_path, "LD_PRELOAD": None}
        self.prefix = ["strace", "-ff", "--detach-on=execve", "-o", self.traces / "thread"]
        self.prefix += ["-E", f"LD_PRELOAD=libtest_cost_counter.so:{product.library.name}"]

    def costs_of(self, job, spans):
        assert job.finish() == [0], job.output()
        traces = "".join(path.read_text() for path in self.traces.iterdir())
        counted = re.findall(r"^close\(-101\).*?\n(.*?)^close\(-102\)", traces, re.M | re.S)
        assert len(counted) == spans
        calls = Counter(re.findall(r"^(\w+)\(", "".join(counted), re.M))
        # It is one only where the kernel's clock cannot be read from outside.
        del calls["clock_gettime"]
        return {**json.loads(job.output()), "system_calls": calls}


@pytest.fixture
def counter(product, tmp_path):
    return CostCounter(product, tmp_path)


@pytest.fixture
def native_costs(product, counter, new_job):
    def run(*variant, **settings):
        job = new_job()
        command = [*counter.prefix, product.build / "tests/steady_job", *variant]
        job.start(job.hosts[0], command, **counter.settings, **settings)
        return counter.costs_of(job, spans=8)

    return run


@pytest.mark.parametrize("level", ["full", "end", "off"])
def test_eight_threads_make_no_system_call_or_allocation_and_share_no_lock(native_costs, level):
    assert native_costs(HANGSIGHT_GPU=level) == NOTHING


def test_counter_sees_the_costs_of_first_calls(native_costs):
    assert all(native_costs("cold").values())


def test_threads_that_share_a_stream_share_its_lock(native_costs):
    assert native_costs("one-stream")["shared_locks"] == 1


@pytest.mark.parametrize("autograd", [False, True])
def test_python_call_makes_no_system_call_or_allocation(launch, counter, python, autograd):
    benchmarks = str(TESTS / "bench")

    @launch(size=1, python=python, prefix=counter.prefix, **counter.settings)
    def job(r):
        import sys

        sys.path.append(benchmarks)
        import deep_calls

        ctypes.CDLL("libnccl.so.2", ctypes.RTLD_GLOBAL)
        ctypes.CDLL("libtorch_cpu.so").set_graph_task(0)
        program = ctypes.CDLL(None)
        given = [program.ncclAllReduce, *deep_calls.all_reduce_arguments(program)]
        counted = [False]
        names = {"call": program.call_and_count, "counted": counted, "given": given}
        sites = deep_calls.ways("call(counted[0], *given)", names)

        def work():
            program.prctl(15, b"pt_autograd_0" if autograd else b"main")
            for turn in range(3 * len(sites)):
                counted[0] = turn >= 2 * len(sites)
                sites[turn % len(sites)]()

        def _engine_run_backward():
            import _thread

            done = threading.Lock()
            done.acquire()
            _thread.start_new_thread(lambda: (work(), done.release()), ()), done.acquire()

        _engine_run_backward() if autograd else work()

    assert counter.costs_of(job, spans=64) == NOTHING
