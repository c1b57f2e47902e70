"""As deep_calls.h, for Python. As a program, it prints the nanoseconds that the preload adds.

With `first` or `later`, that is to such calls of a backward pass.
"""

import _thread
import ctypes
import itertools
import queue
import statistics
import sys
import time

DEPTH, SITES = 40, 64
PR_SET_NAME = 15


def ways(statement, names):
    """Functions that run `statement`. Every frame has its own code, in a file of its own."""
    scope = dict(names)

    def define(name, body):
        source = f"def {name}():\n    {body}\n"
        exec(compile(source, f"/site-packages/framework/layers/{name}.py", "exec"), scope)
        return scope[name]

    for depth in range(DEPTH - 1):
        define(f"layer_{depth}", f"layer_{depth - 1}()" if depth else statement)
    return [define(f"site_{site}", f"layer_{DEPTH - 2}()") for site in range(SITES)]


def all_reduce_arguments(program):
    comms = (ctypes.c_void_p * 2)()
    program.ncclCommInitAll(comms, len(comms), None)
    return None, None, ctypes.c_size_t(1024), 7, 0, ctypes.c_void_p(comms[0]), None


def added_cost(program, before_call=""):
    target = [None]
    names = {"target": target, "given": all_reduce_arguments(program), "passes": itertools.count()}
    names["program"] = program
    sites = ways(f"{before_call}target[0](*given)", names)

    def cost(function):
        target[0] = function
        start = time.thread_time_ns()
        for site in sites * 16:
            site()
        return (time.thread_time_ns() - start) / (SITES * 16)

    # In turns, since the machine's speed drifts by more than what is measured.
    added = [cost(program.ncclAllReduce) - cost(program.unwatched_all_reduce) for _ in range(50)]
    return statistics.median(added)


def as_autograd(program, work):
    """Does the work on a thread that passes for PyTorch's, while this one waits 40 frames deep."""
    done = queue.SimpleQueue()

    def thread():
        program.prctl(PR_SET_NAME, b"pt_autograd_0")
        done.put(work())

    def _engine_run_backward():
        print((_thread.start_new_thread(thread, ()), done.get())[1])

    ways("backward()", {"backward": _engine_run_backward})[0]()


def main():
    ctypes.CDLL("libnccl.so.2", ctypes.RTLD_GLOBAL)
    ctypes.CDLL("libtorch_cpu.so", ctypes.RTLD_GLOBAL)
    program = ctypes.CDLL(None)
    if len(sys.argv) == 1:
        print(added_cost(program))
    else:
        number = {"later": "0", "first": "next(passes)"}[sys.argv[1]]
        as_autograd(program, lambda: added_cost(program, f"program.set_graph_task({number}); "))


if __name__ == "__main__":
    main()
