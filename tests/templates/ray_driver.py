"""A user's driver: `ray_driver.py ADDRESS FAULT`. Its actors are the ranks."""

import sys

import ray
import trainer
from ray_hangsight import watched

SIZE = 2


@ray.remote(num_cpus=0)
class Worker:
    def train(self, rank, fault):
        if fault == "raise":
            raise ValueError("no such data set")
        trainer.train(rank, SIZE, trainer.through_file("id"), fault)


with watched() as env_vars:
    ray.init(
        "local",
        runtime_env={"env_vars": env_vars},
        num_cpus=0,
        num_gpus=0,
        include_dashboard=False,
        object_store_memory=80 << 20,
        _node_ip_address=sys.argv[1],
    )
    workers = [Worker.remote() for _ in range(SIZE)]
    ray.get([worker.train.remote(rank, sys.argv[2]) for rank, worker in enumerate(workers)])
