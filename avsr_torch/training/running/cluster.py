"""Where this process stands among those that torchrun, Slurm or a user started with the same command."""

import os
from typing import NamedTuple

from lightning_fabric.plugins.environments import ClusterEnvironment, SLURMEnvironment, TorchElasticEnvironment

from avsr_torch.errors import InputError

LOOPBACK = "127.0.0.1"


class Placement(NamedTuple):
    """The default is a lone process."""

    rank: int = 0
    world_size: int = 1
    local_rank: int = 0
    host: str = LOOPBACK  # where rank 0 listens
    port: int = 0


class _Torchrun(TorchElasticEnvironment):
    def local_rank(self) -> int:
        """Whoever sets RANK and WORLD_SIZE by hand may leave it out."""
        return int(os.environ.get("LOCAL_RANK", 0))


class _SlurmStep(SLURMEnvironment):
    """One `srun`. Lightning reads the whole allocation, which may hold several at once."""

    def __init__(self) -> None:
        """Skips Lightning's checks, which refuse `srun -n2`."""

    @staticmethod
    def detect() -> bool:
        # SLURM_NTASKS is also set in a batch script, and of the tasks of `srun --pty` only one has a terminal.
        return int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1 and "SLURM_PTY_PORT" not in os.environ

    def world_size(self) -> int:
        return int(os.environ["SLURM_STEP_NUM_TASKS"])

    @property
    def main_address(self) -> str:
        nodes = LOOPBACK if os.environ.get("SLURM_STEP_NUM_NODES") == "1" else os.environ["SLURM_STEP_NODELIST"]
        return os.environ.get("MASTER_ADDR") or self.resolve_root_node_address(nodes)

    @property
    def main_port(self) -> int:
        step = int(os.environ["SLURM_JOB_ID"]) + 1009 * int(os.environ["SLURM_STEP_ID"])
        return int(os.environ.get("MASTER_PORT", _port(step)))


def placement(num_nodes: int = 1) -> Placement:
    """The innermost launcher counts, as in `srun torchrun`."""
    try:
        if {"RANK", "WORLD_SIZE"} <= set(os.environ):
            return _read(_Torchrun())
        if (tasks := int(os.environ.get("SUBMITIT_LOCAL_NTASKS", 1))) > 1:
            task, job = int(os.environ["SUBMITIT_LOCAL_GLOBALID"]), int(os.environ["SUBMITIT_LOCAL_JOB_ID"])
            return Placement(task, tasks, task, LOOPBACK, _port(job))
        if _SlurmStep.detect():
            return _read(_SlurmStep())
    except (KeyError, ValueError) as error:
        raise InputError(f"a variable of torchrun or Slurm is missing, or is no whole number: {error}") from None
    return Placement() if num_nodes == 1 else _started_by_hand(num_nodes)


def _read(cluster: ClusterEnvironment) -> Placement:
    ranks = cluster.global_rank(), cluster.world_size(), cluster.local_rank()
    return Placement(*ranks, cluster.main_address, cluster.main_port)


def _started_by_hand(num_nodes: int) -> Placement:
    node, host, port = (os.environ.get(name, "") for name in ("NODE_RANK", "MASTER_ADDR", "MASTER_PORT"))
    if not (node.isdecimal() and int(node) < num_nodes and host and port.isdecimal()):
        raise InputError(
            f"trainer.num_nodes={num_nodes} needs the command to run on each node: under srun or torchrun, or with "
            f"NODE_RANK from 0 to {num_nodes - 1}, and MASTER_ADDR and MASTER_PORT naming a free port of node 0"
        )
    return Placement(int(node), num_nodes, 0, host, int(port))


def _port(job: int) -> int:
    """Below the ports that Linux hands out by itself."""
    return 15_000 + job % 15_000
