"""As deep_calls.h, for Python. As a program, it prints the nanoseconds that the preload adds."""

import ctypes
import statistics
import time

DEPTH, SITES = 40, 64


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


def main():
    ctypes.CDLL("libnccl.so.2", ctypes.RTLD_GLOBAL)
    program = ctypes.CDLL(None)
    target = [None]
    sites = ways("target[0](*given)", {"target": target, "given": all_reduce_arguments(program)})

    def cost(function):
        target[0] = function
        start = time.thread_time_ns()
        for site in sites * 16:
            site()
        return (time.thread_time_ns() - start) / (SITES * 16)

    # In turns, since the machine's speed drifts by more than what is measured.
    added = [cost(program.ncclAllReduce) - cost(program.unwatched_all_reduce) for _ in range(100)]
    print(statistics.median(added))


if __name__ == "__main__":
    main()
