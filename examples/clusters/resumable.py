"""Training that hangs once, and resumes from its checkpoint. It needs two GPUs or more.

HANGSIGHT_GRACE=5s ./torchrun-elastic.sh resumable.py
"""

import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

CHECKPOINT = Path("checkpoint.pt")
STEPS = 10
SAVE_EVERY = 4


def train(rank: int, device: torch.device) -> None:
    model = DistributedDataParallel(nn.Linear(32, 1).to(device))
    done = 0
    if CHECKPOINT.exists():
        saved = torch.load(CHECKPOINT, map_location=device)
        model.load_state_dict(saved["model"])
        done = saved["step"]
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    for step in range(done + 1, STEPS + 1):
        # The bug: a rank takes a failed read for the end of its data. Only the first try has one.
        if (rank, step, done) == (1, 7, 0):
            return
        loss = model(torch.randn(16, 32, device=device)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        torch.cuda.synchronize()

        if rank == 0:
            print(f"step {step} of {STEPS}", flush=True)
        if rank == 0 and step % SAVE_EVERY == 0:
            # A rank can be stopped at any moment, so the file is replaced in one move.
            partial = CHECKPOINT.with_suffix(".partial")
            torch.save({"model": model.state_dict(), "step": step}, partial)
            partial.replace(CHECKPOINT)


def main() -> None:
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", device_id=device)
    train(dist.get_rank(), device)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
