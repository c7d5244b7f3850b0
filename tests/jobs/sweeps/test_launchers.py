"""Real jobs under Hydra's launchers. Slurm's commands are stand-ins."""

import os
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import submitit
from omegaconf import OmegaConf

from avsr_torch import Recognizer
from avsr_torch.evaluation.experiments.results import read_json, write_json
from avsr_torch.features.audio import SoundSource
from avsr_torch.jobs.hydra_main import run_command
from avsr_torch.jobs.sweeps import launchers, submitit_launchers
from tests.commands import avsr
from tests.evaluation.reports.reading import rows


def test_a_sweeps_jobs_train_a_model_each_and_measure_the_clips_once(synthetic, tmp_path):
    settings = [*synthetic.overrides, "streams=[audio]", f"cache_dir={tmp_path}/cache", f"output_dir={tmp_path}/out"]
    with patch.object(SoundSource, "forward", autospec=True, side_effect=SoundSource.forward) as measured:
        assert avsr("train", "-m", *settings, "model.states=3,6") == 0
    assert measured.call_count == 44
    first, second = (Recognizer.load(tmp_path / f"out/{job}/model").words.num_columns for job in "01")
    assert first < second
    for row in rows(tmp_path / "out/report/sweep.csv"):
        assert float(row["dev_wer"]) == read_json(tmp_path / "out" / row["job"] / "job.json")["wer"]


def test_local_jobs_run_once_each_and_count_alike_with_one_rank_and_with_two(synthetic, synthetic_run, tmp_path):
    settings = [f"model_dir={synthetic_run}/model", f"data.test={synthetic.test}", f"output_dir={tmp_path}"]
    assert avsr("evaluate", "-m", "hydra/launcher=local", "trainer=cpu", "trainer.devices=1,2", *settings) == 0
    assert read_json(tmp_path / "0/metrics.json") == read_json(tmp_path / "1/metrics.json")
    assert [log.read_text().count(": WER ") for log in tmp_path.glob(".submitit/*/*.out")] == [1, 1]
    assert [row["settings"] for row in rows(tmp_path / "report/sweep.csv")] == [f"trainer.devices={n}" for n in "12"]


def sweep(job, folder, *overrides):
    return run_command("train", job, ["-m", "data.train=absent.csv", f"output_dir={folder}", *overrides])


def test_a_job_that_is_killed_is_named_and_stops_no_other(tmp_path, monkeypatch):
    def job(config, directory):
        if config.seed == 1:
            os.kill(os.getpid(), 9)
        write_json(directory / "training.json", {"dev_wer": {"audio": 0.5}, "fusion": "audio"})
        return 0.5

    monkeypatch.setattr(submitit.Job, "_results_timeout_s", 0)
    with pytest.raises(SystemExit, match=r"job \d+ was killed or crashed"):
        sweep(job, tmp_path, "seed=1,2", "hydra/launcher=submitit_local", "hydra.sweeper.max_batch_size=1")
    assert [read_json(tmp_path / number / "job.json")["wer"] for number in "01"] == [None, 0.5]


def test_local_jobs_share_the_cores_and_see_the_gpus_that_were_chosen(tmp_path, monkeypatch):
    def job(config, directory):
        write_json(directory / "training.json", {"dev_wer": {"audio": 0.5}, "fusion": "audio"})
        write_json(directory / "seen.json", [os.environ[name] for name in ("OMP_NUM_THREADS", "CUDA_VISIBLE_DEVICES")])
        return 0.5

    monkeypatch.setattr(submitit_launchers, "torch", SimpleNamespace(get_num_threads=lambda: 8))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    assert sweep(job, tmp_path, "hydra/launcher=local", "hydra.launcher.cpus_per_task=3") == 0
    assert read_json(tmp_path / "0/seen.json") == ["3", "3"]
    assert OmegaConf.load(tmp_path / "multirun.yaml").hydra.sweeper.max_batch_size == 2


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    """Submits to a cluster of GPUs whose `sbatch` keeps the script and its environment, and then refuses."""
    scripts = {"sbatch": f'cat "$1" > {tmp_path}/script; env > {tmp_path}/env; exit 1', "sinfo": "echo gpu:8"}
    for name, script in {**scripts, "srun": "exit 1"}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    with patch.dict(os.environ, PATH=f"{tmp_path}{os.pathsep}{os.environ['PATH']}"):
        yield lambda *more: avsr("train", "hydra/launcher=slurm", "data.train=a.csv", f"output_dir={tmp_path}/o", *more)


def test_the_slurm_preset_asks_for_what_the_trainer_needs_and_for_requeueing(slurm, tmp_path):
    os.environ.update(SLURM_JOB_ID="7", SLURM_MEM_PER_NODE="100")  # submitted from inside another job
    assert "Slurm refused the jobs" in slurm("-m", "trainer.devices=4", "trainer.num_nodes=2")
    wanted = {"--nodes=2", "--ntasks-per-node=1", "--gpus-per-node=4", "--cpus-per-task=16", "--time=240", "--requeue"}
    assert wanted <= set((tmp_path / "script").read_text().split())
    assert "SLURM_MEM_PER_NODE" not in (tmp_path / "env").read_text()
    for devices in (1, 4):
        slurm("-m", "hydra.launcher.tasks_per_node=4", f"trainer.devices={devices}")
        wanted = {"--ntasks-per-node=4", "--gpus-per-node=4", "--cpus-per-task=4"}
        assert wanted <= set((tmp_path / "script").read_text().split())
    slurm("-m", "trainer=cpu")
    assert "--gpus" not in (tmp_path / "script").read_text()


def test_what_a_launcher_lacks_is_named(slurm, monkeypatch, capsys):
    assert "add -m" in slurm()
    monkeypatch.setenv("PATH", "")
    assert slurm("-m") == 1
    assert "finds no sbatch" in capsys.readouterr().err
    monkeypatch.setattr(launchers, "find_spec", lambda name: None)
    assert slurm("-m") == 1
    assert "pip install '.[cluster]'" in capsys.readouterr().err
