"""One rank draws a batch that is too long for its GPU, and the others wait for it for ever.

    torchrun --nproc-per-node 4 out_of_memory.py exit|skip|finally

The argument is what the program does about the error: nothing, skip the batch, or shut down.
"""

import argparse
import os
from collections.abc import Iterator

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.query = nn.Linear(width, width)
        self.register_buffer("scale", torch.tensor(width**-0.5))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        scores = self.query(tokens) @ tokens.T  # Grows with the square of the length.
        return (scores * self.scale).softmax(-1) @ tokens


def batches(rank: int) -> Iterator[torch.Tensor]:
    for step in range(8):
        yield torch.randn(2**19 if (rank, step) == (1, 5) else 64, 8)


def train(model: nn.Module, skip_long_batches: bool) -> None:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in batches(dist.get_rank()):
        optimizer.zero_grad()
        try:
            loss = model(batch.cuda()).square().mean()
        except torch.OutOfMemoryError:
            if skip_long_batches:
                continue
            raise
        loss.backward()
        optimizer.step()
        loss.item()


def main(on_error: str) -> None:
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", device_id=device)
    model = DistributedDataParallel(Attention(8).cuda())
    if on_error == "finally":
        try:
            train(model, skip_long_batches=False)
        finally:
            dist.barrier(async_op=True)  # The next line waits for it.
            dist.destroy_process_group()
    else:
        train(model, skip_long_batches=on_error == "skip")
        dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("on_error", choices=["exit", "skip", "finally"])
    main(parser.parse_args().on_error)
