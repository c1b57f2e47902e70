"""A data loader that stalls every 313 steps and recovers.

A shard's 10,000 samples make 313 batches. Rank 1 has no cache, and fetches each shard only when it
has used up the last.

torchrun --nproc-per-node 4 stalling_loader.py [SHARDS]
"""

import os
import sys
import time
from collections.abc import Iterator

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, IterableDataset


class Shards(IterableDataset[torch.Tensor]):
    def __init__(self, count: int, cached: bool) -> None:
        self.count = count
        self.cached = cached

    def fetch(self) -> torch.Tensor:
        if not self.cached:
            time.sleep(2)  # Stands for a download.
        return torch.randn(10_000, 32)

    def __iter__(self) -> Iterator[torch.Tensor]:
        for _ in range(self.count):
            yield from self.fetch().split(32)


def main() -> None:
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", device_id=device)
    rank = dist.get_rank()
    model = DistributedDataParallel(nn.Linear(32, 1).to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    shards = Shards(int(sys.argv[1]) if len(sys.argv) > 1 else 8, cached=rank != 1)

    for step, batch in enumerate(DataLoader(shards, batch_size=None)):
        loss = model(batch.to(device)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if rank == 0 and step % 100 == 0:
            print(f"step {step}: loss {loss.item():.3f}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
