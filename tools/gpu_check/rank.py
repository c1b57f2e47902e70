"""One rank's place in its job, and its messages to the checker."""

import json
import os
import time
from pathlib import Path

import torch
import torch.distributed as dist


def post(name: str, rank: int, value: object) -> None:
    partial = Path(f"{name}-{rank}.partial")
    partial.write_text(json.dumps(value))
    partial.rename(f"{name}-{rank}.json")


def await_file(name: str) -> None:
    while not os.path.exists(name):
        time.sleep(0.005)


class Rank:
    def __init__(self, number: int, size: int, gpus: int) -> None:
        self.number = number
        self.size = size
        self.device = torch.device("cuda", number % gpus)
        os.environ["RANK"] = str(number)
        if size > gpus:
            # NCCL refuses two ranks on one GPU of one host. Between hosts it uses sockets.
            os.environ["NCCL_HOSTID"] = f"gpu-check-{number}"
            os.environ["NCCL_NVLS_ENABLE"] = "0"

    def post(self, name: str, value: object = True) -> None:
        post(name, self.number, value)

    def meet(self, name: str) -> None:
        """A barrier that makes no NCCL call."""
        self.post(name)
        for other in range(self.size):
            await_file(f"{name}-{other}.json")

    def start(self) -> None:
        torch.cuda.set_device(self.device)
        torch.cuda.synchronize()
        self.meet("has-gpu")
        # A TCPStore would listen on every interface.
        store = dist.FileStore("store", self.size)
        dist.init_process_group(
            "nccl", store=store, rank=self.number, world_size=self.size, device_id=self.device
        )

    def hold(self) -> None:
        await_file("go")
