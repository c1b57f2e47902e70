"""Training cuts its documents short and evaluation does not, so one rank runs out of GPU memory.

    torchrun --nproc-per-node 4 out_of_memory_in_evaluation.py

The other ranks wait for its score.
"""

import os
from collections.abc import Iterator

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

WIDTH, VOCABULARY, CONTEXT = 8, 2**17, 4


def documents(rank: int) -> Iterator[torch.Tensor]:
    for index in range(3):
        yield torch.randn(2**20 if (rank, index) == (2, 1) else 8, WIDTH)


def train(model: nn.Module) -> None:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for document in documents(dist.get_rank()):
        optimizer.zero_grad()
        model(document[:CONTEXT].cuda()).square().mean().backward()
        optimizer.step()


@torch.no_grad()
def evaluate(model: nn.Module) -> float:
    score = torch.zeros(1, device="cuda")
    for document in documents(dist.get_rank()):
        logits = model(document.cuda())
        score += logits.square().mean()
    dist.all_reduce(score)
    return float(score)


def main() -> None:
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", device_id=device)
    model = DistributedDataParallel(nn.Linear(WIDTH, VOCABULARY).cuda())
    train(model)
    print("score", evaluate(model))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
