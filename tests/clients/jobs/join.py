"""DDP with uneven data under Join, which stands in for DDP's own calls and for no others."""

import sys

import torch
import torch.distributed as dist
from start import start
from torch import nn
from torch.nn.parallel import DistributedDataParallel


def filled_on_the_cpu(fill):
    """Join counts ranks with tensors of ones and zeros, and the stand-in GPU runs no kernels."""
    return lambda *size, device=None, **options: fill(*size, **options).to(device)


torch.ones, torch.zeros = filled_on_the_cpu(torch.ones), filled_on_the_cpu(torch.zeros)
rank, device = start()
model = DistributedDataParallel(nn.Linear(32, 8).to(device))
with model.join():
    for _ in range(4 if rank == 2 else 6):
        losses = model(torch.randn(16, 32, device=device)).square().mean(0)
        losses.sum().backward()
        if "metric" in sys.argv:
            dist.all_reduce(losses.detach())
        torch.cuda.synchronize()
dist.destroy_process_group()
if rank == 0:
    print("trained")
