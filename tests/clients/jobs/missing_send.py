"""A pipeline whose second stage keeps one step's activations to itself."""

import torch
import torch.distributed as dist
from start import start

stage, device = start()
last = dist.get_world_size() - 1
activations, gradients = torch.empty(2, 1024, 2048, device=device)
for step in range(6):
    if stage > 0:
        dist.recv(activations, stage - 1)
    if stage < last and (stage, step) != (1, 3):
        dist.send(activations, stage + 1)
    if stage < last:
        dist.recv(gradients, stage + 1)
    if stage > 0:
        dist.send(gradients, stage - 1)
    torch.cuda.synchronize()
dist.destroy_process_group()
