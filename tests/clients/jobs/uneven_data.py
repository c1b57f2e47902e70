"""DDP, where one rank's shard of the data has another length."""

import sys

import torch
import torch.distributed as dist
from start import start
from torch import nn
from torch.nn.parallel import DistributedDataParallel


def train(model, batches):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in batches:
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        loss.item()


rank, device = start()
model = DistributedDataParallel(nn.Linear(32, 8).to(device))
length = 6 + (int(sys.argv[1]) if rank == 3 else 0)
train(model, [torch.randn(16, 32, device=device) for _ in range(length)])
dist.barrier()
dist.destroy_process_group()
