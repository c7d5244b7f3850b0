"""Loggers, callbacks, arguments of `Trainer` and the order of stages, as `avsr train` takes them."""

import csv
from dataclasses import dataclass

import pytest
import pytorch_lightning as pl
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from avsr_torch.data.corpora import read_manifest
from avsr_torch.jobs import configured_recipe
from avsr_torch.training import Runner, SpeechDataModule
from tests.commands import QUICK, avsr

SEEN = []
MMI = "streams=[audio]", "stages.sequence.emissions=[audio]", "stages.sequence.fewest_clips=1"


@pytest.fixture(autouse=True)
def _nothing_seen():
    SEEN.clear()


class Watch(pl.Callback):
    def on_train_end(self, trainer, module):
        SEEN.append(
            (
                trainer.current_epoch,
                trainer.gradient_clip_val,
                {"train_loss", "val_wer"} <= set(trainer.callback_metrics),
            )
        )


@dataclass
class Note:
    name: str

    def __call__(self, context):
        SEEN.append((self.name, "async" in context.model.fusions, bool(context.dev_wer)))
        assert all(each.is_aligned and len(each.alignment) == each.length for each in [*context.train, *context.dev])
        return context


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_loggers_get_every_epoch_on_one_axis(synthetic, tmp_path):
    options = *synthetic.overrides, *MMI, "stages.sequence.schedule.epochs=2", "logger=[csv,tensorboard]"
    assert avsr("train", *options, f"output_dir={tmp_path}") == 0
    steps = [int(row["step"]) for row in rows(tmp_path / "metrics.csv")]
    board = EventAccumulator(str(tmp_path / "tensorboard/version_0")).Reload()
    for name in ("train_loss", "val_wer"):
        assert [int(row["step"]) for row in rows(tmp_path / "csv/version_0/metrics.csv") if row[name]] == steps
        assert [event.step for event in board.Scalars(name)] == steps
    assert steps == list(range(4 + 2 + 2))


def test_each_job_of_a_sweep_is_a_wandb_run_of_its_own(synthetic, tmp_path, monkeypatch):
    for name, value in {"ERROR_REPORTING": "false", "CONFIG_DIR": tmp_path, "CACHE_DIR": tmp_path}.items():
        monkeypatch.setenv(f"WANDB_{name}", str(value))
    monkeypatch.setenv("WANDB_MODE", "offline")
    options = *synthetic.overrides, "streams=[audio]", "logger=wandb", "logger.wandb.offline=true", "model.states=4,6"
    assert avsr("train", "-m", *options, f"output_dir={tmp_path}/sweep") == 0
    for job in "01":
        (record,) = (tmp_path / "sweep" / job).glob("wandb/offline-run-*/*.wandb")
        assert b"val_wer" in record.read_bytes() and b"train_loss" in record.read_bytes()


def test_callbacks_see_every_stage_and_gradient_settings_leave_em_alone(synthetic, tmp_path):
    trainer = "+trainer.gradient_clip_val=1", "+trainer.max_epochs=1"
    options = *synthetic.overrides, *MMI, *trainer, f"+callbacks.mine._target_={__name__}.Watch"
    options += ("+callbacks.sum={_target_:pytorch_lightning.callbacks.GradientAccumulationScheduler,scheduling:{0:2}}",)
    assert avsr("train", *options, f"output_dir={tmp_path}") == 0
    assert SEEN == [(4, None, True), (2, None, True), (1, 1, True)]


def test_early_stopping_and_the_best_checkpoint_start_afresh_in_each_stage(synthetic, tmp_path):
    callbacks = (
        "+callbacks.stop={_target_:pytorch_lightning.callbacks.EarlyStopping,monitor:val_wer,patience:1,min_delta:9}",
        "+callbacks.best={_target_:pytorch_lightning.callbacks.ModelCheckpoint,monitor:val_wer}",
        f"+callbacks.mine._target_={__name__}.Watch",
    )
    assert avsr("train", *synthetic.overrides, *MMI, *callbacks, f"output_dir={tmp_path}") == 0
    assert [epochs for epochs, _, _ in SEEN] == [2, 2, 2]
    assert [path.parts[-3] for path in sorted(tmp_path.glob("stages/*/checkpoints/*.ckpt"))] == [
        "000-audio-flat-start",
        "002-audio-1-Gaussian-a-state",
        "004-audio-sequence-training",
    ]


def test_stages_run_in_the_configured_order(synthetic, tmp_path):
    own = [f"+stages.{name}={{_target_:{__name__}.Note,name:{name}}}" for name in ("last", "unlisted", "first")]
    order = "stage_order=[first,asynchrony,others,balance,last]", "stages.weighting=null", "stages.confidence=null"
    assert avsr("train", *synthetic.overrides, *own, *order, f"output_dir={tmp_path}") == 0
    assert SEEN == [("first", False, False), ("unlisted", True, False), ("last", True, True)]


def test_the_whole_recipe_runs_from_python(synthetic, tmp_path):
    data = SpeechDataModule(synthetic.train, synthetic.dev, workers=0)
    recipe = configured_recipe(data, "streams=[audio]", f"grammar={synthetic.grammar}", *QUICK)
    trained, said = recipe.train(data, Runner(tmp_path, callbacks=[Watch()])), read_manifest(synthetic.train)[0]
    assert trained.dev_wer["audio"] < 0.1 and len(SEEN) == 2
    assert trained.model.transcribe(said.clip).text == said.text
