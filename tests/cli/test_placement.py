import os
import socket
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch
from hydra import compose, initialize_config_module

from avsr_torch.errors import InputError
from avsr_torch.jobs import joining
from avsr_torch.jobs.placement import Place, Trainer, find_place

BATCH_SCRIPT = {"SLURM_NTASKS": 4, "SLURM_PROCID": 0, "SLURM_JOB_ID": 7}
SRUN = BATCH_SCRIPT | {"SLURM_STEP_NUM_TASKS": 4, "SLURM_PROCID": 3, "SLURM_LOCALID": 1, "SLURM_STEP_ID": 0}
SRUN |= {"SLURM_STEP_NODELIST": "gpu[07-09,12],cpu3"}
MEETING = {"MASTER_ADDR": "head", "MASTER_PORT": 99}


def placed(variables, *overrides):
    with initialize_config_module("avsr_torch.conf", version_base="1.3"):
        trainer = Trainer.of(compose("train", list(overrides)).trainer)
    with patch.dict(os.environ, {name: str(value) for name, value in variables.items()}, clear=True):
        return find_place(trainer)


@pytest.mark.parametrize(
    ("variables", "overrides", "place", "starts_ranks"),
    [
        ({}, ["trainer=gpu"], Place(), False),
        ({}, ["trainer=ddp"], Place(), True),
        (BATCH_SCRIPT, ["trainer=cpu"], Place(), False),
        (SRUN | {"SLURM_PTY_PORT": 1}, [], Place(), False),
        (SRUN, [], Place(3, 4, 1, "gpu07", 15007), False),
        (SRUN | {"SLURM_STEP_NUM_NODES": 1}, [], Place(3, 4, 1, "127.0.0.1", 15007), False),
        (SRUN, ["trainer.devices=2", "trainer.num_nodes=2"], Place(3, 4, 1, "gpu07", 15007), False),
        (SRUN, ["trainer.devices=8", "trainer.num_nodes=4"], Place(3, 4, 1, "gpu07", 15007), True),
        (SRUN | MEETING | {"RANK": 5, "WORLD_SIZE": 8, "LOCAL_RANK": 2}, [], Place(5, 8, 2, "head", 99), False),
        (MEETING | {"NODE_RANK": 1}, ["trainer=ddp", "trainer.num_nodes=2"], Place(1, 2, 0, "head", 99), True),
    ],
)
def test_a_process_knows_its_place(variables, overrides, place, starts_ranks):
    assert placed(variables, *overrides) == (place, starts_ranks)


@pytest.mark.parametrize(
    ("variables", "override", "message"),
    [
        ({}, "trainer.devices=0", "trainer.devices must be a whole number from 1 up"),
        ({}, "trainer.precision=16", "trainer.precision must be one of"),
        ({}, "trainer.num_nodes=2", "needs the command to run on each node"),
        ({"NODE_RANK": 0}, "trainer.num_nodes=2", "set MASTER_ADDR"),
        (SRUN, "trainer.devices=3", "4 processes were started, but trainer.devices=3"),
    ],
)
def test_settings_that_would_hang_are_refused(variables, override, message):
    with pytest.raises(InputError, match=message):
        placed(variables, override)


def test_ranks_of_one_machine_listen_on_loopback_alone(tmp_path):
    with patch.dict(os.environ), joining.joined(Trainer("cpu", 1, 1, "auto", 10), Place(), tmp_path / "meeting"):
        assert os.environ["NCCL_SOCKET_IFNAME"] == os.environ["GLOO_SOCKET_IFNAME"] == socket.if_indextoname(1)


def test_ranks_that_share_a_gpu_are_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: SimpleNamespace(uuid="one"))
    monkeypatch.setattr(joining.ranks, "gathered", lambda own: [own, own, "two", "two"])
    with pytest.raises(InputError, match="4 ranks were started on 2 GPUs"):
        joining._check_own_gpu()
