"""The data module and the LightningModules, in a user's own `Trainer`."""

import copy
import csv
import json
import subprocess
import sys

import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import EarlyStopping, LambdaCallback, ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger
from pytorch_lightning.plugins import MixedPrecision
from torch.testing import assert_close

from avsr_torch import Recognizer
from avsr_torch.data.corpora import read_manifest
from avsr_torch.errors import InputError
from avsr_torch.training import EMModule, RecognizerModule, SpeechDataModule
from avsr_torch.training.data.batches import batch_size_on, by_length, frames_that_fit


@pytest.fixture
def model(synthetic_run):
    return Recognizer.load(synthetic_run / "model")


def fit(module, data, folder, **arguments):
    """What each epoch logged, by name."""
    trainer = pl.Trainer(accelerator="cpu", logger=CSVLogger(folder), enable_progress_bar=False, **arguments)
    trainer.fit(module, data)
    rows = list(csv.DictReader((folder / "lightning_logs/version_0/metrics.csv").read_text().splitlines()))
    return {name: [float(row[name]) for row in rows if row[name]] for name in ("train_loss", "val_wer")}


@pytest.fixture
def few(synthetic):
    train, dev = read_manifest(synthetic.train)[:12], read_manifest(synthetic.dev)[:2]
    return SpeechDataModule(train, dev, batch_frames=500, workers=0)


def one_epoch(**arguments):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    return pl.Trainer(accelerator="cpu", max_epochs=1, **quiet, **arguments)


def changed(before, model):
    return {name.rsplit(".", 1)[0] for name, now in model.state_dict().items() if not torch.equal(now, before[name])}


@pytest.mark.parametrize("fusion", [None, "async_adaptive"])
def test_sequence_training_moves_only_what_the_fusion_reads(model, synthetic, tmp_path, fusion):
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    module, best = RecognizerModule(model, fusion), ModelCheckpoint(monitor="val_wer")
    data = SpeechDataModule(synthetic.train, synthetic.dev, batch_size=12, workers=0)
    logged = fit(module, data, tmp_path, max_epochs=3, callbacks=[best], gradient_clip_val=1)
    assert 0 < logged["train_loss"][2] < logged["train_loss"][0]
    assert len(logged["val_wer"]) == 3 and max(logged["val_wer"]) < 0.15
    assert changed(before, model) == {"scorer.emissions.robust_audio", "scorer.emissions.video"} | (
        {"scorer.emissions.robust_audio.background"} & changed(before, model)
    )
    assert all(each.requires_grad for each in model.parameters())

    module.recognizer.save(tmp_path / "tuned")
    tuned, said = Recognizer.load(tmp_path / "tuned"), read_manifest(synthetic.train)[0]
    assert tuned.transcribe(said.clip).text == said.text
    assert RecognizerModule.load_from_checkpoint(best.best_model_path, recognizer=tuned).recognizer is tuned


def test_em_raises_the_likelihood_and_obeys_callbacks(model, synthetic, tmp_path):
    with torch.no_grad():
        model.scorer.emissions["audio"].means.mul_(0.5)
    callbacks = [EarlyStopping("val_wer", patience=2), best := ModelCheckpoint(monitor="val_wer")]
    data = SpeechDataModule(synthetic.train, workers=0)
    logged = fit(EMModule(model, ["audio"]), data, tmp_path, max_epochs=20, callbacks=callbacks)
    assert 3 <= len(logged["train_loss"]) < 20
    assert logged["train_loss"] == sorted(set(logged["train_loss"]), reverse=True)
    assert best.best_model_score == pytest.approx(min(logged["val_wer"]))


def test_em_names_what_it_can_train(model):
    with pytest.raises(InputError, match=r"this model has \['audio', 'video'.*got \['lips'\]"):
        EMModule(model, ["lips"])


def test_em_never_updates_from_part_of_an_epoch(model, few, tmp_path, caplog):
    def save(trainer, module, outputs, batch, number):
        if number == 0:
            trainer.save_checkpoint(tmp_path / "middle.ckpt")

    before, module = copy.deepcopy(model.state_dict()), EMModule(model, ["audio"])
    one_epoch(callbacks=[LambdaCallback(on_train_batch_end=save)]).fit(module, few)
    assert changed(before, model)
    one_epoch().fit(module, few, ckpt_path=tmp_path / "middle.ckpt")
    assert not changed(before, model) and "updates nothing" in caplog.text


def test_em_leaves_the_words_that_no_clip_has_as_they_are(model, few):
    before, said = model.words.transition_logits.clone(), few.train[0]
    one_epoch().fit(EMModule(model, ["audio"]), SpeechDataModule([said], few.dev, workers=0))
    moved = (model.words.transition_logits != before).split(model.words.sizes)
    assert {word for word, rows in zip(model.words.vocabulary, moved, strict=False) if rows.any()} == set(
        said.text.split()
    )


def test_em_is_exact_under_the_gradient_scaler_of_float16(model, few):
    other, float16 = copy.deepcopy(model), MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu"))
    one_epoch().fit(EMModule(model, ["audio"]), few)
    one_epoch(plugins=[float16]).fit(EMModule(other, ["audio"]), few)
    assert not changed(other.state_dict(), model)


def test_em_can_be_copied_after_a_fit_as_spawning_ranks_needs(model, few):
    one_epoch().fit(module := EMModule(model, ["audio"]), few)
    assert not changed(copy.deepcopy(module).recognizer.state_dict(), model)


@pytest.mark.parametrize("module", [EMModule, RecognizerModule])
@pytest.mark.parametrize("precision", ["bf16-true", "64-true"])
def test_a_precision_that_would_convert_the_weights_is_refused(model, few, module, precision):
    with pytest.raises(InputError, match=f"precision must be one of .* got '{precision}'"):
        one_epoch(precision=precision).fit(module(model), few)
    assert {each.dtype for each in model.parameters()} == {torch.float32}


def test_a_fit_that_fails_leaves_nothing_frozen(model, few):
    with pytest.raises(ZeroDivisionError):
        one_epoch(callbacks=[LambdaCallback(on_train_start=lambda *_: 1 / 0)]).fit(RecognizerModule(model), few)
    assert all(each.requires_grad for each in model.parameters())


def test_a_subclass_may_use_the_loss_in_the_sanity_check(model, few):
    class WithValidationLoss(RecognizerModule):
        def validation_step(self, shard):
            self.log("val_loss", self.loss(shard.batch), batch_size=1)

    (trainer := one_epoch()).fit(WithValidationLoss(model), few)
    assert trainer.callback_metrics["val_loss"].isfinite()


_SCRIPT = """
import json, sys
import pytorch_lightning as pl
from avsr_torch import Recognizer
from avsr_torch.training import EMModule, RecognizerModule, SpeechDataModule

model, train, dev, devices = Recognizer.load(sys.argv[1]), *sys.argv[2:4], int(sys.argv[4])
logged = []
for module in EMModule(model, ["audio"]), RecognizerModule(model, "robust_audio"):
    trainer = pl.Trainer(accelerator="cpu", devices=devices, max_epochs=2, logger=False, enable_checkpointing=False)
    trainer.fit(module, SpeechDataModule(train, dev, batch_size=5, batch_frames=1500, workers=0))
    logged.append({name: float(value) for name, value in trainer.callback_metrics.items()})
if trainer.is_global_zero:
    model.save(f"model{devices}")
    json.dump(logged, open(f"logged{devices}.json", "w"))
"""


def test_ranks_that_lightning_starts_give_the_model_of_one_process(synthetic, synthetic_run, tmp_path):
    (tmp_path / "tune.py").write_text(_SCRIPT)
    for devices in "12":
        command = [sys.executable, "tune.py", synthetic_run / "model", synthetic.train, synthetic.dev, devices]
        subprocess.run(command, cwd=tmp_path, check=True, timeout=600)
    one, two = (json.loads((tmp_path / f"logged{devices}.json").read_text()) for devices in "12")
    assert two == [pytest.approx(each, rel=1e-4) for each in one]
    assert_close(*(Recognizer.load(tmp_path / f"model{n}").state_dict() for n in "12"), atol=2e-3, rtol=1e-3)


def test_a_batch_size_may_differ_by_device():
    assert [batch_size_on(device, {"cpu": 8, "cuda": 32}) for device in ("cpu", "cuda")] == [8, 32]
    assert batch_size_on("cuda", 5) == 5


def test_sums_take_batches_in_proportion_to_a_gpus_memory(monkeypatch):
    def clips_in_a_batch(gigabytes):
        properties = type("Properties", (), {"total_memory": gigabytes * 2**30})
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: properties)
        return max(map(len, by_length([300] * 10_000, frames_that_fit("cuda", 700))))

    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    assert clips_in_a_batch(80) == pytest.approx(10 * clips_in_a_batch(8), rel=0.1)
    assert clips_in_a_batch(80) > 300
