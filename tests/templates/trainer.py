"""A rank for launchers that need no PyTorch: `trainer.py healthy|skip|crash|stuck [HOST...]`."""

import ctypes
import os
import sys

from harness import nccl
from harness.mailbox import Mailbox


def train(rank, size, share_id, fault, bad_hosts=()):
    """`share_id` takes rank 0's id, or None on other ranks, and returns it."""
    world = nccl.Comm(nccl.Gpu(rank))
    shared = nccl.UniqueId.from_buffer_copy(share_id(None if rank else bytes(nccl.unique_id())))
    nccl.call("ncclCommInitRank", ctypes.byref(world.handle), size, shared, rank)
    world.steps(2)
    # The test lets it go on once hangsight has said that it is watching.
    mailbox().wait("go")

    if fault == "stuck" and os.uname().nodename in bad_hosts:
        world.gpu.endless_kernel()
    if (fault, rank) == ("crash", 1):
        os._exit(3)
    if (fault, rank) != ("skip", 1):
        world.all_reduce(1)
    world.broadcast(4096)
    world.sync()
    world.destroy()


def mailbox():
    return Mailbox(os.environ["SCENARIO_MAILBOX"])


def through_file(name):
    def share_id(made):
        if made is not None:
            mailbox().post(name, made)
        return mailbox().wait(name)

    return share_id


def under_slurm(fault, bad_hosts):
    rank, size = int(os.environ["SLURM_PROCID"]), int(os.environ["SLURM_NTASKS"])
    attempt = f"{os.environ['SLURM_JOB_ID']}-{os.environ.get('SLURM_RESTART_COUNT', 0)}"
    mailbox().post(f"running-{attempt}-{rank}")
    for other in range(size):
        mailbox().wait(f"running-{attempt}-{other}")
    train(rank, size, through_file(f"id-{attempt}"), fault, bad_hosts)


def under_mpi(fault, bad_hosts):
    mpi = ctypes.CDLL("libmpi.so.40", mode=os.RTLD_GLOBAL)
    assert mpi.MPI_Init(None, None) == 0

    def share_id(made):
        buffer = ctypes.create_string_buffer(made or b"", 128)
        assert mpi.MPI_Bcast(buffer, 128, mpi.ompi_mpi_byte, 0, mpi.ompi_mpi_comm_world) == 0
        return buffer.raw

    rank, size = (int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("RANK", "SIZE"))
    train(rank, size, share_id, fault, bad_hosts)
    mpi.MPI_Finalize()


if __name__ == "__main__":
    (under_slurm if "SLURM_PROCID" in os.environ else under_mpi)(sys.argv[1], sys.argv[2:])
