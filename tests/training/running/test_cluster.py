import os
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch

from avsr_torch.errors import InputError
from avsr_torch.training import launch
from avsr_torch.training.running import launch as launching
from avsr_torch.training.running.cluster import Placement, placement

BATCH_SCRIPT = {"SLURM_NTASKS": 4, "SLURM_PROCID": 0, "SLURM_JOB_ID": 7}
SRUN = BATCH_SCRIPT | {"SLURM_STEP_NUM_TASKS": 4, "SLURM_PROCID": 3, "SLURM_LOCALID": 1, "SLURM_STEP_ID": 0}
SRUN |= {"SLURM_STEP_NODELIST": "gpu[07-09,12],cpu3"}
MEETING = {"MASTER_ADDR": "head", "MASTER_PORT": 99}


def environment(variables):
    return patch.dict(os.environ, {name: str(value) for name, value in variables.items()}, clear=True)


@pytest.mark.parametrize(
    ("variables", "num_nodes", "place"),
    [
        ({}, 1, Placement()),
        (BATCH_SCRIPT, 1, Placement()),
        (SRUN | {"SLURM_PTY_PORT": 1}, 1, Placement()),
        (SRUN, 1, Placement(3, 4, 1, "gpu07", 15007)),
        (SRUN | {"SLURM_STEP_ID": 1}, 4, Placement(3, 4, 1, "gpu07", 16016)),
        (SRUN | {"SLURM_STEP_NUM_NODES": 1}, 1, Placement(3, 4, 1, "127.0.0.1", 15007)),
        (SRUN | MEETING | {"RANK": 5, "WORLD_SIZE": 8, "LOCAL_RANK": 2}, 1, Placement(5, 8, 2, "head", 99)),
        (MEETING | {"NODE_RANK": 1}, 2, Placement(1, 2, 0, "head", 99)),
    ],
)
def test_a_process_knows_its_place(variables, num_nodes, place):
    with environment(variables):
        assert placement(num_nodes) == place


@pytest.mark.parametrize(
    ("variables", "settings", "expected"),
    [
        ({}, {}, "alone"),
        ({}, {"devices": "auto"}, 6),
        (SRUN, {}, "one rank"),
        (SRUN, {"devices": "auto"}, "one rank"),
        (SRUN, {"devices": 2, "num_nodes": 2}, "one rank"),
        (SRUN, {"devices": 1, "num_nodes": 4}, "one rank"),
        (SRUN, {"devices": 8, "num_nodes": 4}, 8),
    ],
)
def test_only_a_process_with_a_node_to_itself_starts_ranks(variables, settings, expected, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 6)
    monkeypatch.setattr(launching, "_start_ranks", lambda job, count, ignored: count)
    monkeypatch.setattr(launching._Job, "run", lambda job: "one rank")
    with environment(variables):
        assert launch(str, "alone", accelerator="cpu", **settings) == expected


@pytest.mark.parametrize(
    ("variables", "settings", "message"),
    [
        ({}, {"devices": 0}, "trainer.devices must be a whole number from 1 up"),
        ({}, {"num_nodes": 2}, "needs the command to run on each node"),
        ({"NODE_RANK": 0}, {"num_nodes": 2}, "MASTER_ADDR and MASTER_PORT"),
        ({"RANK": "first", "WORLD_SIZE": 2}, {}, "is no whole number"),
        (SRUN, {"devices": 3}, "4 processes were started, but trainer.devices=3"),
    ],
)
def test_settings_that_would_hang_are_refused(variables, settings, message):
    with environment(variables), pytest.raises(InputError, match=message):
        launch(print, **settings)


def test_ranks_that_share_a_gpu_are_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: SimpleNamespace(uuid="one"))
    monkeypatch.setattr(launching.ranks, "gathered", lambda own: [own, own, "two", "two"])
    with pytest.raises(InputError, match="4 ranks were started on 2 GPUs"):
        launching._check_one_gpu_each()
