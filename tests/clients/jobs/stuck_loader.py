"""One rank's data never comes, until PyTorch's timeout ends the others."""

import datetime
import queue

import torch
import torch.distributed as dist
from start import start


def next_batch(step):
    if (rank, step) == (1, 3):
        queue.Queue().get()
    return torch.randn(16, device=device)


rank, device = start()
for step in range(6):
    dist.all_reduce(next_batch(step))
    torch.cuda.synchronize()
    dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=15))
