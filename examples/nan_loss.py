"""Gradient accumulation, in which one rank's loss turns NaN and only that rank stops.

torchrun --nproc-per-node 4 nan_loss.py
"""

import contextlib
import os
from collections.abc import Iterator

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

ACCUMULATE = 4


def batches(rank: int) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    for step in range(20):
        labelled = torch.ones(16)
        if (rank, step) == (2, 9):
            labelled.zero_()  # Nothing but padding.
        yield torch.randn(16, 32), torch.randn(16), labelled


def train(model: DistributedDataParallel, rank: int, device: torch.device) -> None:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step, (inputs, targets, labelled) in enumerate(batches(rank)):
        last = (step + 1) % ACCUMULATE == 0
        with contextlib.nullcontext() if last else model.no_sync():
            errors = (model(inputs.to(device)).cpu().squeeze(1) - targets).square()
            loss = (errors * labelled).sum() / labelled.sum()
            (loss / ACCUMULATE).backward()
        if last:
            optimizer.step()
            optimizer.zero_grad()

        mean_loss = loss.detach().to(device)
        dist.all_reduce(mean_loss, dist.ReduceOp.AVG)
        progress = f"step {step}: loss {mean_loss.item():.3f}"
        if rank == 0:
            print(progress, flush=True)
        if loss.isnan():  # The bug: it looks at its own loss, so the other ranks go on.
            break


def main() -> None:
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", device_id=device)
    train(DistributedDataParallel(nn.Linear(32, 1).to(device)), dist.get_rank(), device)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
