"""NVIDIA's libnccl on a machine with no GPU."""

import ctypes

import pytest

from harness import nccl


@pytest.fixture
def real_nccl(torch_env, product):
    (library,) = torch_env.glob("lib/*/site-packages/nvidia/nccl/lib/libnccl.so.2")
    path = f"{library.parent}:{product.library.parent}"
    return {"LD_LIBRARY_PATH": path, "CUDA_VISIBLE_DEVICES": "", "NCCL_RAS_ENABLE": 0}


def what_works_without_a_gpu(r):
    def show(name, *arguments):
        result = nccl.function(name)(*arguments)
        print(name, result, nccl.function("ncclGetLastError", ctypes.c_char_p)(None), flush=True)

    version, made, comm = ctypes.c_int(), nccl.UniqueId(), ctypes.c_void_p()
    show("ncclGetVersion", ctypes.byref(version))
    show("ncclGetUniqueId", ctypes.byref(made))
    print(version.value, "family and address", bytes(made)[8:10], bytes(made)[12:40])
    r.post("id", bytes(made))
    for name in ("ncclGroupStart", "ncclGroupStart", "ncclGroupEnd", "ncclGroupEnd"):
        show(name)
    show("ncclGroupEnd")
    show("ncclCommAbort", None)
    show("ncclCommDestroy", None)
    show("ncclAllReduce", None, None, ctypes.c_size_t(1), 7, 0, None, None)
    show("ncclCommInitRank", ctypes.byref(comm), 1, made, 0)
    print(comm.value)
    r.hold()


def test_results_are_the_same_with_and_without_the_preload(launch, real_nccl):
    watched = launch(size=1, **real_nccl)(what_works_without_a_gpu)
    plain = launch(size=1, LD_PRELOAD=None, **real_nccl)(what_works_without_a_gpu)
    assert watched.finish() == plain.finish() == [0]
    assert "ncclGetUniqueId 0" in plain.output()
    assert watched.output() == plain.output()
    assert plain.wait("id")[40:] == bytes(88)
    assert watched.wait("id")[40:] != bytes(88)


def test_failed_init_is_recorded(launch, real_nccl):
    job = launch(size=1, **real_nccl)(what_works_without_a_gpu)
    job.await_holding()
    (members,) = job.await_coverage(1)["communicators"][0]["members"]
    assert members["state"] == "init_failed"
    assert f"ncclCommInitRank {members['init_result']} " in job.output()
    assert members["init_error"].startswith("unhandled CUDA error (1): ")


def test_lookups_through_a_handle_are_wrapped_and_find_the_same_functions(launch, real_nccl):
    def job(r):
        library, made = ctypes.CDLL("libnccl.so.2"), nccl.UniqueId()
        print([hasattr(library, name) for name in ("ncclAllReduce", "ncclAllReduceConfig")])
        print(library.ncclGetUniqueId(ctypes.byref(made)))
        print(library.ncclCommInitRank(ctypes.byref(ctypes.c_void_p()), 1, made, 0))
        r.post("id", bytes(made))

    watched = launch(size=1, **real_nccl)(job)
    plain = launch(size=1, LD_PRELOAD=None, **real_nccl)(job)
    assert watched.finish() == plain.finish() == [0]
    assert watched.output() == plain.output()
    assert watched.wait("id")[40:] != bytes(88)
