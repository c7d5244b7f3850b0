"""Several ranks on the CPU. They are forked, so they see what a test has patched."""

import gc
import json
import multiprocessing
import os
import signal
import socket
import sys
import time
import weakref
from collections import Counter
from datetime import timedelta
from multiprocessing.connection import wait
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch.multiprocessing import ProcessRaisedException
from torch.testing import assert_close

from avsr_torch.jobs import recipes
from avsr_torch.training import launch
from avsr_torch.training.data import batches
from avsr_torch.training.data.batches import Batches
from avsr_torch.training.running import ranks
from avsr_torch.training.running.runner import Runner
from avsr_torch.training.stages.gmm import stage
from avsr_torch.training.stages.subwords import stage as subwords
from tests.commands import avsr
from tests.evaluation.reports.reading import rows

pytestmark = pytest.mark.skipif(sys.platform != "linux" or torch.cuda.is_available(), reason="ranks are not forked")

FILES = {"model", "training.json", "train.yaml", "train-versions.json", "metrics.csv", "curves.png"}


@pytest.fixture(scope="module", autouse=True)
def _small_batches_on_one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batches, "CPU_FRAMES", 700)
        patch.setattr(recipes, "plot_curves", lambda history, path: path.touch())
        yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def alone(synthetic, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    assert avsr("train", *synthetic.overrides, "streams=[audio]", f"output_dir={folder}") == 0
    return folder


def weights(folder):
    return load_file(folder / "model/model.safetensors")


def curve(folder):
    return [float(row["log_likelihood"]) for row in rows(folder / "metrics.csv")]


def assert_same_run(folder, expected):
    assert {path.name for path in folder.iterdir()} == FILES
    assert_close(weights(folder), weights(expected), rtol=1e-3, atol=1e-3)
    assert curve(folder) == pytest.approx(curve(expected), rel=1e-5)


def start(*arguments, **variables):
    """The command in a process of its own."""

    def run():
        os.environ.update({name: str(value) for name, value in variables.items()})
        sys.exit(avsr(*arguments))

    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    return process


def status(process):
    process.join(200)
    process.kill()
    return process.exitcode


def meeting():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free.getsockname()[1]}


def after_the_flat_start(monkeypatch, accident):
    real = stage.flat_start
    monkeypatch.setattr(stage, "flat_start", lambda *arguments: (real(*arguments), accident()))


def test_a_function_runs_in_a_process_group_only_if_there_are_several_ranks():
    def ranks_of(offset):
        return torch.distributed.is_initialized(), ranks.gathered(offset + ranks.rank())

    assert launch(ranks_of, 10) == (False, [10])
    assert launch(ranks_of, 10, devices=2) == (True, [10, 11])
    assert not torch.distributed.is_initialized()


def test_an_unforeseen_error_in_a_rank_keeps_its_traceback():
    with pytest.raises(ProcessRaisedException, match="ZeroDivisionError"):
        launch(lambda: ranks.gathered(1 / (1 - ranks.rank())), devices=2)


def test_ranks_of_one_machine_listen_on_loopback_alone(monkeypatch):
    names = "GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"
    for name in names:
        monkeypatch.delenv(name, raising=False)
    assert launch(lambda: {os.environ[name] for name in names}, devices=2) == {socket.if_indextoname(1)}


def test_one_rank_logs_and_lightnings_callbacks_stop_and_save_on_two(synthetic, tmp_path):
    callbacks = (
        "+callbacks.best={_target_:pytorch_lightning.callbacks.ModelCheckpoint,monitor:val_wer}",
        "+callbacks.stop={_target_:pytorch_lightning.callbacks.EarlyStopping,monitor:val_wer,min_delta:9,patience:1}",
    )
    network = "stages.networks.streams.audio.schedule.epochs=9", "+stages.networks.streams.audio.network.width=64"
    options = *synthetic.overrides, "model=hybrid", "streams=[audio]", *network, *callbacks, "logger=csv"
    assert avsr("train", *options, "trainer.devices=2", f"output_dir={tmp_path}") == 0
    (log,) = (tmp_path / "csv").iterdir()
    steps = [row["step"] for row in rows(log / "metrics.csv") if row["val_wer"]]
    assert len(steps) == len(set(steps)) > 0
    epochs = Counter(row["stage"] for row in rows(tmp_path / "metrics.csv") if row["loss"])
    assert max(epochs.values()) == 2
    assert list(tmp_path.rglob("epoch=*.ckpt"))


def test_every_stage_on_three_ranks_gives_the_model_of_one_process(synthetic, tmp_path):
    manifest = synthetic.train.read_text().replace("train/", f"{synthetic.train.parent}/train/").splitlines()
    (tmp_path / "odd.csv").write_text("\n".join(manifest[:-1]))
    stages = "stages.sequence.fewest_clips=1", "stages.sequence.schedule.epochs=1", "stages.weighting.epochs=2"
    options = [each for each in synthetic.overrides if each != "stages.noise=null"]
    options += [f"data.train={tmp_path}/odd.csv", "model.mixtures=2", *stages]
    options += ["stages.noise.copies=35", "stages.noise.mixtures=2", "stages.confidence.copies=16"]
    for count in (1, 3):
        assert avsr("train", *options, f"trainer.devices={count}", f"output_dir={tmp_path}/{count}") == 0
    one, three = weights(tmp_path / "1"), weights(tmp_path / "3")
    assert {"streams.video.lda.axes", "scorer.emissions.robust_audio.means", "scorer.emissions.mmi_video.means"} < set(
        one
    )
    assert_close(three, one, rtol=1e-3, atol=1e-3)


def test_a_sweep_over_units_on_two_ranks_survives_a_kill_and_gives_the_model_of_one(synthetic, tmp_path, monkeypatch):
    options = *synthetic.phones, "streams=[audio]", "stages.confidence=null"
    assert avsr("train", *options, f"output_dir={tmp_path}/one") == 0
    sweep = "train", "-m", *options, "units=phones,letters", "trainer.devices=2", f"output_dir={tmp_path}/two"
    with monkeypatch.context() as patch:
        patch.setattr(subwords, "with_transforms", lambda *_: signal.raise_signal(signal.SIGKILL))
        assert avsr(*sweep) != 0
    assert not list(tmp_path.glob("two/*/model")) and list(tmp_path.glob("two/*/checkpoints/*.done.ckpt"))
    assert avsr(*sweep) == 0
    phones, letters = sorted(folder.parent for folder in tmp_path.glob("two/*/model"))
    assert_close(weights(phones), weights(tmp_path / "one"), rtol=1e-3, atol=1e-3)
    assert "units: letters" in (letters / "train.yaml").read_text()
    assert json.loads((letters / "training.json").read_text())["dev_wer"]["audio"] <= 0.1


@pytest.mark.parametrize(("devices", "threads"), [(3, 1), (2, 4)], ids=["forked", "spawned"])
def test_evaluation_counts_each_clip_once_and_one_rank_reports(synthetic, alone, tmp_path, capfd, devices, threads):
    options = f"model_dir={alone}/model", f"data.test={synthetic.test}", "corruption=white", "corruption.white.snr=-5"
    assert avsr("evaluate", *options, "data.workers=0", f"output_dir={tmp_path}/one") == 0
    said = capfd.readouterr().out
    torch.set_num_threads(threads)
    try:
        assert avsr("evaluate", *options, f"trainer.devices={devices}", f"output_dir={tmp_path}/many") == 0
    finally:
        torch.set_num_threads(1)
    assert capfd.readouterr().out == said
    for name in ("metrics.json", "hypotheses.csv", "results.json"):
        assert (tmp_path / "many" / name).read_bytes() == (tmp_path / "one" / name).read_bytes()
    assert json.loads((tmp_path / "many/metrics.json").read_text())["wer"] > 0


def test_two_nodes_each_start_their_ranks(synthetic, alone, tmp_path):
    command, place = ["train", *synthetic.overrides, "streams=[audio]", f"output_dir={tmp_path}"], meeting()
    nodes = [start(*command, "trainer.num_nodes=2", "trainer.devices=2", NODE_RANK=n, **place) for n in (0, 1)]
    assert [status(node) for node in nodes] == [0, 0]
    assert_same_run(tmp_path, alone)


def test_processes_that_were_started_as_ranks_notice_a_dead_one_and_resume(
    synthetic, alone, tmp_path, monkeypatch, capfd
):
    def run():
        command, place = ["train", *synthetic.overrides, "streams=[audio]", f"output_dir={tmp_path}"], meeting()
        return [status(each) for each in [start(*command, RANK=n, WORLD_SIZE=2, **place) for n in (0, 1)]]

    with monkeypatch.context() as patch:
        after_the_flat_start(patch, lambda: ranks.rank() == 1 and signal.raise_signal(signal.SIGKILL))
        assert run() == [1, -signal.SIGKILL]
    assert "avsr train: lost contact with another rank" in capfd.readouterr().err
    assert run() == [0, 0]
    assert_same_run(tmp_path, alone)


@pytest.mark.parametrize(
    ("accident", "message"),
    [
        (lambda: signal.raise_signal(signal.SIGKILL), "rank 1 was ended by SIGKILL"),
        (lambda: Path("/no/such/clip").read_text(), "No such file or directory: '/no/such/clip'"),
        (lambda: time.sleep(100), "took longer than trainer.timeout"),
    ],
    ids=["dead", "failed", "stuck"],
)
def test_a_rank_that_goes_wrong_stops_all_with_one_message(synthetic, alone, tmp_path, monkeypatch, accident, message):
    def stuck_or_worse():
        if "timeout" in message:  # only from now on, however slow this machine is
            torch.distributed.group.WORLD.set_timeout(timedelta(seconds=1))
        if ranks.rank() == 1:
            accident()

    after_the_flat_start(monkeypatch, stuck_or_worse)
    assert message in avsr(
        "train", *synthetic.overrides, "streams=[audio]", "trainer.devices=2", f"output_dir={tmp_path}"
    )
    assert not (tmp_path / "model").exists() and not multiprocessing.active_children()


@pytest.mark.parametrize(
    ("stop", "code"), [(signal.SIGKILL, -signal.SIGKILL), (signal.SIGTERM, 143), (signal.SIGINT, 130)]
)
def test_a_command_that_is_stopped_leaves_no_rank_and_carries_on_with_any_number(
    synthetic, alone, tmp_path, monkeypatch, stop, code
):
    command = "train", *synthetic.overrides, "streams=[audio]", f"output_dir={tmp_path}"
    reader, writer = multiprocessing.Pipe(duplex=False)  # open for as long as any of the processes lives
    with writer, monkeypatch.context() as patch:
        after_the_flat_start(patch, lambda: (ranks.first(lambda: os.kill(os.getppid(), stop)), time.sleep(100)))
        before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        process = start(*command, "trainer.devices=2")
        signal.signal(signal.SIGINT, before)
    assert status(process) == code
    assert wait([reader], 30)
    assert avsr(*command) == 0
    assert_same_run(tmp_path, alone)


def test_networks_train_and_adapt_on_two_ranks_in_mixed_precision(synthetic, tmp_path):
    common = "trainer=mixed", "trainer.devices=2", "data.workers=0"
    network = "stages.networks.streams.audio.schedule.epochs=25", "+stages.networks.streams.audio.network.width=64"
    options = *synthetic.overrides, "model=hybrid", "streams=[audio]", *network, *common
    assert avsr("train", *options, f"output_dir={tmp_path}/first") == 0
    options = f"init_from={tmp_path}/first/model", f"data.train={synthetic.dev}", f"data.test={synthetic.test}"
    assert avsr("train", *options, "adaptation.schedule.epochs=2", *common, f"output_dir={tmp_path}/adapted") == 0
    assert json.loads((tmp_path / "adapted/metrics.json").read_text())["wer"] < 0.15
    assert torch.bfloat16 not in {tensor.dtype for tensor in weights(tmp_path / "adapted").values()}


def test_a_forked_process_leaves_its_parents_garbage_alone(tmp_path):
    """Freeing a decoder there would wait for threads that only the parent has."""

    def still_there(group):
        gc.collect()
        return garbage() is not None

    cycle = torch.nn.Module()
    cycle.own = [cycle]
    garbage, forked = weakref.ref(cycle), Batches([0], still_there, workers=1)
    gc.disable()
    try:
        del cycle
        assert Runner(tmp_path, "cpu").total("", torch.nn.Module(), forked, lambda kept: {"kept": kept})["kept"]
    finally:
        gc.enable()
