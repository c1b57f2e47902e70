"""FSDP2, where one rank drops a block for one step, as stochastic depth would."""

import torch
import torch.distributed as dist
from start import start
from torch import nn
from torch.distributed.fsdp import fully_shard


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(32, 64)
        self.block = nn.Linear(64, 64)
        self.head = nn.Linear(64, 8)

    def forward(self, x, drop):
        x = self.embed(x)
        if not drop:
            x = self.block(x)
        return self.head(x)


rank, device = start()
model = Model().to(device)
for part in (model.embed, model.block, model.head, model):
    fully_shard(part)
for step in range(6):
    loss = model(torch.randn(16, 32, device=device), drop=(rank, step) == (1, 3)).sum()
    loss.backward()
    loss.item()
dist.destroy_process_group()
