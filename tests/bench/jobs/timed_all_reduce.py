"""Two PyTorch ranks. Given a number of calls, rank 0 prints a call's CPU and elapsed time in us.

Rank 1 normally makes its calls afterwards, so that the stand-in's threads sleep while rank 0 is
timed, as if the GPU were behind its host. With --together it makes them at the same time. With
--wait each call is asynchronous, and is followed by wait().
"""

import inspect
import os
import pickle
import sys
import time
import types

import torch
import torch.distributed as dist

DEPTH = 40
# dist.all_reduce and its decorator.
FRAMES_OF_PYTORCH = 2
# The caches are cold after other processes' turns.
UNTIMED_CALLS = 20
CLOCKS = (time.thread_time_ns, time.perf_counter_ns)


def descend(functions, *arguments):
    return functions[0](functions[1:], *arguments)


def all_reduces(_, tensor, calls):
    wait = "--wait" in sys.argv
    for count in (UNTIMED_CALLS, calls):
        starts = [clock() for clock in CLOCKS]
        for _ in range(count):
            if wait:
                dist.all_reduce(tensor, async_op=True).wait()
            else:
                dist.all_reduce(tensor)
    return [(clock() - start) / calls / 1000 for clock, start in zip(CLOCKS, starts, strict=True)]


def serve(rank, together, orders, relay):
    torch.cuda.set_device(rank)
    device = torch.device("cuda", rank)
    store = dist.FileStore("store", 2)
    dist.init_process_group("nccl", store=store, rank=rank, world_size=2, device_id=device)
    tensor = torch.zeros(1, device=device)
    dist.all_reduce(tensor)
    torch.cuda.synchronize()
    if rank == 0:
        # Pins this thread alone.
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    # Each frame has code of its own, as in a real program.
    layers = DEPTH - FRAMES_OF_PYTORCH - len(inspect.stack(0)) - 2
    codes = [descend.__code__.replace(co_name=f"layer{index}") for index in range(layers)]
    functions = [*(types.FunctionType(code, globals()) for code in codes), all_reduces]
    for order in orders:
        if order == "recorded\n":
            trace = pickle.loads(torch._C._distributed_c10d._dump_nccl_trace())
            print(len(trace.get("entries", [])), flush=True)
            continue
        if rank == 0 and together:
            relay.write(order)
        cost = descend(functions, tensor, int(order))
        if rank == 0 and not together:
            relay.write(order)
        torch.cuda.synchronize()
        if rank == 0:
            print(*cost, flush=True)


def main():
    together = "--together" in sys.argv
    reader, writer = os.pipe()
    # A fork saves importing PyTorch again.
    if peer := os.fork():
        with open(writer, "w", buffering=1) as relay:
            serve(0, together, sys.stdin, relay)
        dist.destroy_process_group()
        os.waitpid(peer, 0)
    else:
        os.close(writer)
        with open(reader) as orders:
            serve(1, together, orders, None)
        dist.destroy_process_group()
    # PyTorch's own exit is slow.
    os._exit(0)


main()
