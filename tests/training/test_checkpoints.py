import errno
import json
import os
import shutil
import signal
from itertools import count
from pathlib import Path

import pytest
import torch
from pytorch_lightning.plugins import TorchCheckpointIO
from torch import nn
from torch.testing import assert_close

from avsr_torch.jobs import recipes
from avsr_torch.training.data.batches import Batches
from avsr_torch.training.gradient import Schedule, Shuffled, descend, seeded
from avsr_torch.training.modules.em import EMModule
from avsr_torch.training.running.runner import Runner
from tests.commands import avsr


@pytest.fixture(autouse=True)
def _no_drawing(monkeypatch):
    monkeypatch.setattr(recipes, "plot_curves", lambda history, path: path.touch())


def three_passes(folder, key="key", stop=None):
    """Each pass doubles a value. Returns it, what was logged, and how many passes were computed."""
    model, runner, passes = nn.BatchNorm1d(100), Runner(folder, "cpu", key=key), count()

    def collect(factor):
        if next(passes) == stop:
            raise KeyboardInterrupt
        return {"value": factor * model.running_var.double()}

    def update(total):
        model.running_var.copy_(total["value"])
        runner.log("doubling", {"loss": float(model.running_var.mean())})

    runner.run("doubling", model, Batches([2], float), collect, update, 3)
    return float(model.running_var.mean()), [figures["loss"] for _, figures in runner.history], next(passes)


def test_a_fit_is_restored_only_for_the_same_run(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        three_passes(tmp_path, stop=2)
    assert three_passes(tmp_path) == (8, [2, 4, 8], 1)
    assert three_passes(tmp_path) == (8, [2, 4, 8], 0)
    assert three_passes(tmp_path, "another key") == (8, [2, 4, 8], 3)


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-9], lambda data: data.replace(b"\0\0\0A" * 9, b"\0\0\0B" * 9)]
)
def test_the_work_of_a_damaged_checkpoint_is_done_again(tmp_path, damage):
    three_passes(tmp_path)
    (path,) = tmp_path.rglob("*.ckpt")
    path.write_bytes(damage(path.read_bytes()))
    assert three_passes(tmp_path) == (8, [2, 4, 8], 3)


def test_gradient_descent_carries_on_from_its_last_epoch_to_the_same_weights(tmp_path):
    def train(folder, stop=None):
        with seeded(0):
            model, steps = nn.Sequential(nn.Linear(1, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 1)), count()

        def loss(x):
            if next(steps) == stop:
                raise KeyboardInterrupt
            return (model(x) - 3 * x).square().mean()

        runner, batches = (
            Runner(folder, "cpu", key="key"),
            Shuffled([[x / 4] for x in range(9)], [1] * 9, 3, torch.tensor),
        )
        descend(runner, "line", model, model.parameters(), batches, loss, Schedule(4, 0.1, 0.1))
        return model.state_dict(), runner.history, next(steps)

    weights, history, steps = train(tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "stopped", stop=7)
    for left in (6, 0):
        again = train(tmp_path / "stopped")
        assert_close(again[0], weights, rtol=0, atol=0)
        assert (steps, *again[1:]) == (12, history, left)


def test_a_stopped_run_carries_on_unless_its_settings_or_clips_have_changed(synthetic, tmp_path, monkeypatch):
    clips = shutil.copytree(synthetic.train.parent, tmp_path / "corpus")
    collect = EMModule.collect

    def work(folder, *more, stop=None):
        """The exit status, and the number of batches of EM."""
        calls = count()

        def counted(self, batch):
            if next(calls) == stop:
                signal.raise_signal(signal.SIGTERM)
            return collect(self, batch)

        monkeypatch.setattr(EMModule, "collect", counted)
        options = (
            *synthetic.overrides,
            "streams=[audio]",
            "data.batch_frames=3000",
            f"data.train={clips / synthetic.train.name}",
            *more,
        )
        return avsr("train", *options, f"output_dir={tmp_path / folder}"), next(calls)

    _, batches = work("whole")
    assert work("run", stop=9) == (143, 10)
    (tmp_path / "run/checkpoints/mine.ckpt").write_text("a user's own")
    for copy in ("settings", "clips"):
        shutil.copytree(tmp_path / "run", tmp_path / copy)
    assert work("run") == (0, batches - 8)
    for name in ("model/model.safetensors", "metrics.csv", "training.json"):
        assert (tmp_path / "run" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()
    assert work("settings", "model.prior_count=50") == (0, batches)
    shutil.copy(clips / "test/synthetic_000.mkv", clips / "train/synthetic_000.mkv")
    assert work("clips") == (0, batches)
    assert {path.name for path in tmp_path.glob("*/checkpoints/*")} == {"mine.ckpt"}
    assert json.loads((tmp_path / "run/train-versions.json").read_text())["torch"].startswith(torch.__version__[:4])


@pytest.mark.parametrize("name", ["avsr-*.ckpt", "*training.json*", "model.safetensors"])
def test_a_full_disk_is_one_message_and_leaves_no_model(synthetic, tmp_path, monkeypatch, name):
    command = "train", *synthetic.overrides, "streams=[audio]", f"output_dir={tmp_path}"

    def fill(path):
        if path.match(name):
            path.touch()
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def open_file(path, mode="r", *arguments, real=Path.open, **options):
        return ("w" in mode and fill(path)) or real(path, mode, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", open_file)
        patch.setattr(TorchCheckpointIO, "save_checkpoint", lambda self, state, path, **_: fill(Path(path)))
        message = avsr(*command)
    assert str(tmp_path) in message and "No space left on device" in message
    assert {path.suffix for path in tmp_path.rglob("*") if path.is_file()} <= {".csv", ".ckpt"}
    assert avsr(*command) == 0


def test_a_mistyped_method_is_refused_before_training(synthetic, tmp_path):
    options = f"data.test={synthetic.test}", "methods=[audio,mps]", f"output_dir={tmp_path}/run"
    assert "no fusion 'mps'" in avsr("train", *synthetic.overrides, *options)
    assert not (tmp_path / "run").exists()
