"""The processes that train one model together under `torchrun`, or one process alone."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from subprocess import run

import torch
from torch import Tensor, distributed

from slaterank.errors import SlaterankError

STORE = "SLATERANK_RENDEZVOUS"


@dataclass(frozen=True)
class Cluster:
    """Every process applies the gradients of all, in one order, so their weights stay identical."""

    rank: int = 0
    size: int = 1

    def add_up(self, tensor: Tensor) -> None:
        """Replace the tensor by its sum over the processes."""
        if self.size > 1:
            distributed.all_reduce(tensor)

    def joined(self, tensor: Tensor) -> Tensor:
        """The rows of all processes, each padded with zeros to the longest."""
        if self.size == 1:
            return tensor
        longest = torch.tensor(len(tensor), device=tensor.device)
        distributed.all_reduce(longest, distributed.ReduceOp.MAX)
        padding = tensor.new_zeros(int(longest) - len(tensor), *tensor.shape[1:])
        own = torch.cat([tensor, padding])
        pieces = [torch.empty_like(own) for _ in range(self.size)]
        distributed.all_gather(pieces, own)
        return torch.cat(pieces)

    def agreed(self, value: float) -> float:
        """The first process's value, so that all of them stop at the same epoch."""
        values = [value]
        if self.size > 1:
            distributed.broadcast_object_list(values)
        return values[0]


ALONE = Cluster()


@contextmanager
def join_cluster(device: torch.device) -> Iterator[Cluster]:
    if not distributed.is_torchelastic_launched():
        yield ALONE
        return
    cluster = Cluster(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
    gpus = torch.cuda.device_count() if device.type == "cuda" else 0
    if gpus:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % gpus)
    distributed.init_process_group(
        "nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo",
        os.environ.get(STORE),
        rank=cluster.rank,
        world_size=cluster.size,
    )
    try:
        yield cluster
    finally:
        distributed.destroy_process_group()


def torchrun(processes: int, *arguments: str) -> None:
    """Run `torchrun` on this machine alone.

    Its TCP rendezvous would listen on every interface, so the processes meet through files.
    """
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {
            STORE: f"file://{folder}/workers",
            "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
            "GLOO_SOCKET_IFNAME": loopback,
            "NCCL_SOCKET_IFNAME": loopback,
            "OMP_NUM_THREADS": "1",  # or torchrun warns; each process then sets its own number
        }
        command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
        command += ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", "--rdzv-id=slaterank"]
        command += [f"--rdzv-endpoint={folder}/agents", "--local-addr=127.0.0.1", *arguments]
        if run(command, env=environment, check=False).returncode:
            raise SlaterankError("A training process failed: its message is above.")
