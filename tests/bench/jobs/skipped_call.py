"""Four PyTorch ranks, of which rank 2 once skips an all_reduce.

Arguments: the timeout in seconds, and perhaps --wait, which makes each call asynchronous and waits.
"""

import datetime
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

SIZE, CULPRIT, FAULTY_STEP = 4, 2, 20


def all_reduce(tensor):
    if "--wait" in sys.argv:
        dist.all_reduce(tensor, async_op=True).wait()
    else:
        dist.all_reduce(tensor)


def train(rank):
    os.environ["RANK"] = str(rank)
    torch.cuda.set_device(device := torch.device("cuda", rank))
    timeout = datetime.timedelta(seconds=float(sys.argv[1]))
    store = dist.FileStore("store", SIZE)
    dist.init_process_group(
        "nccl", store=store, rank=rank, world_size=SIZE, device_id=device, timeout=timeout
    )
    gradients, loss = torch.zeros(1024, device=device), torch.zeros(1, device=device)
    for step in range(FAULTY_STEP + 1):
        if (rank, step) == (CULPRIT, FAULTY_STEP):
            Path("fault").write_text(str(time.monotonic()))
        else:
            all_reduce(gradients)
        all_reduce(loss)
        torch.cuda.synchronize()
        time.sleep(0.05)


# Forks save importing PyTorch again.
for rank in range(SIZE):
    if os.fork() == 0:
        train(rank)
        sys.exit()
for _ in range(SIZE):
    os.wait()
