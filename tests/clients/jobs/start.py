"""How each of these jobs begins."""

import os

import torch
import torch.distributed as dist


def start(**options):
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", device_id=device, **options)
    return dist.get_rank(), device
