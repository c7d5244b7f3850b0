"""Which ranks this process is to run, from the `trainer` settings and from what started it."""

import os
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from avsr_torch.errors import InputError

_CHOICES = {"accelerator": ("auto", "cpu", "cuda"), "precision": ("auto", "32-true", "bf16-mixed", "16-mixed")}
_FIRST_PORT, _PORTS = 15_000, 15_000  # below those that Linux hands out by itself


@dataclass(frozen=True)
class Trainer:
    """See `conf/trainer/default.yaml`."""

    accelerator: str
    devices: int | str
    num_nodes: int
    precision: str
    timeout: int

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name in _CHOICES:
                if value not in _CHOICES[name]:
                    raise InputError(f"trainer.{name} must be one of {', '.join(_CHOICES[name])}, got {value!r}")
            elif not (type(value) is int and value >= 1) and (name, value) != ("devices", "auto"):
                raise InputError(f"trainer.{name} must be a whole number from 1 up, got {value!r}")

    @classmethod
    def of(cls, settings: Any) -> "Trainer":
        return cls(**{name: settings[name] for name in cls.__annotations__})


class Place(NamedTuple):
    """This process among those that were started with the same command."""

    number: int = 0
    total: int = 1
    local: int = 0  # its number on its node
    host: str | None = None  # where rank 0 listens
    port: int = 0


def find_place(trainer: Trainer) -> tuple[Place, bool]:
    """Also whether this process has a node to itself and is to start that node's ranks, where it might be one rank."""
    place = launched() or _by_hand(trainer.num_nodes)
    if place.total == trainer.num_nodes:
        return place, trainer.devices != 1
    if trainer.devices != "auto" and int(trainer.devices) * trainer.num_nodes not in (1, place.total):
        raise InputError(
            f"{place.total} processes were started, but trainer.devices={trainer.devices} and "
            f"trainer.num_nodes={trainer.num_nodes}: start one for each node, or one for each device"
        )
    return place, False


def launched() -> Place | None:
    """The innermost launcher counts, as in `srun torchrun`."""
    given = os.environ
    if "RANK" in given and "WORLD_SIZE" in given:
        return Place(_number("RANK"), _number("WORLD_SIZE"), _number("LOCAL_RANK", 0), *_meeting())
    if _number("SUBMITIT_LOCAL_NTASKS", 1) > 1:
        number, port = _number("SUBMITIT_LOCAL_GLOBALID"), _port(_number("SUBMITIT_LOCAL_JOB_ID"))
        return Place(number, _number("SUBMITIT_LOCAL_NTASKS"), number, "127.0.0.1", port)
    # SLURM_NTASKS is also set in a batch script, and of the tasks of `srun --pty` only one has a terminal.
    if _number("SLURM_STEP_NUM_TASKS", 1) > 1 and "SLURM_PTY_PORT" not in given:
        host = "127.0.0.1" if _number("SLURM_STEP_NUM_NODES", 0) == 1 else first_host(given["SLURM_STEP_NODELIST"])
        port = _port(_number("SLURM_JOB_ID") + 1009 * _number("SLURM_STEP_ID"))
        place = _number("SLURM_PROCID"), _number("SLURM_STEP_NUM_TASKS"), _number("SLURM_LOCALID")
        return Place(*place, given.get("MASTER_ADDR", host), _number("MASTER_PORT", port))
    return None


def _by_hand(nodes: int) -> Place:
    if nodes == 1:
        return Place()
    if not 0 <= (node := _number("NODE_RANK", -1)) < nodes:
        raise InputError(
            f"trainer.num_nodes={nodes} needs the command to run on each node: under srun or torchrun, or with "
            f"NODE_RANK from 0 to {nodes - 1}, and MASTER_ADDR and MASTER_PORT naming a free port of node 0"
        )
    return Place(node, nodes, 0, *_meeting())


def first_host(nodes: str) -> str:
    """Of a list in Slurm's notation, such as `gpu[07-09,12],cpu3`."""
    return re.sub(r"\[(\d+)[^]]*]", r"\1", nodes).split(",")[0]


def _meeting() -> tuple[str, int]:
    if not os.environ.get("MASTER_ADDR"):
        raise InputError("set MASTER_ADDR to the address of the node that runs rank 0")
    return os.environ["MASTER_ADDR"], _number("MASTER_PORT")


def _port(job: int) -> int:
    return _FIRST_PORT + job % _PORTS


def _number(variable: str, default: int | None = None) -> int:
    text = os.environ.get(variable)
    if text is None and default is not None:
        return default
    if text is None or not text.isdecimal():
        raise InputError(f"the variable {variable} must be set to a whole number, got {text!r}")
    return int(text)
