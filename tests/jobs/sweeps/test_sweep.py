"""Sweeps of a job that only pretends to train. Real ones are in test_launchers.py."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Event
from unittest.mock import patch

import pytest
import torch

from avsr_torch.data.cache import CacheError
from avsr_torch.errors import InputError
from avsr_torch.evaluation.experiments.results import read_json, write_json
from avsr_torch.evaluation.reports.job_records import Job, jobs_in
from avsr_torch.jobs.config import error_message
from avsr_torch.jobs.hydra_main import run_command
from avsr_torch.jobs.records import save_settings
from avsr_torch.jobs.sweeps import folders, launchers
from avsr_torch.jobs.sweeps.folders import claim
from tests.evaluation.reports.reading import Page, rows


class Study:
    """The error rate is 1 / seed. `faults` are raised by seed, and `returned` is what the sweeper was given."""

    def __init__(self, folder):
        self.manifest, self.out, self.faults = folder / "train.csv", folder / "out", {}
        (folder / "a.wav").write_bytes(b"sound")
        self.manifest.write_text("path,text\na.wav,yes\n")

    def job(self, config, directory):
        self.ran.append((config.seed, directory.name))
        if config.seed in self.faults:
            raise self.faults[config.seed]
        dev_wer = {"audio": 1 / config.seed} if config.seed else {}
        write_json(directory / "training.json", {"dev_wer": dev_wer, "fusion": "audio"})
        save_settings("train", config, directory)
        return dev_wer.get("audio", math.nan)

    def __call__(self, seeds, *more):
        self.ran, self.returned = [], []
        overrides = ["-m", f"seed={seeds}", f"data.train={self.manifest}", f"output_dir={self.out}", *more]
        with (
            patch("hydra.experimental.callback.Callback.on_job_end", self.note),
            patch("avsr_torch.evaluation.reports.plots.Figure.savefig", autospec=True),
        ):
            try:
                return run_command("train", self.job, overrides)
            except SystemExit as stop:
                return stop.code

    def note(self, config, job_return):
        self.returned.append(job_return.return_value)

    @property
    def ranked(self):
        return [row["job"] for row in rows(self.out / "report/sweep.csv")]


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path)


def test_a_second_sweep_keeps_the_first_ones_jobs_and_ranks_only_its_own(study, capsys):
    assert study("2,4") == 0
    assert (study.ran, study.returned, study.ranked) == ([(2, "0"), (4, "1")], [0.5, 0.25], ["1", "0"])
    assert "25.00%  seed=4" in capsys.readouterr().out
    (study.out / "report/notes.png").touch()
    assert study("5,4") == 0
    assert (study.ran, study.returned, study.ranked) == ([(5, "2")], [0.2, 0.25], ["2", "1"])
    assert read_json(study.out / "0/training.json")["dev_wer"] == {"audio": 0.5}
    assert "earlier sweeps" in Page(study.out).text
    kept = {"job-1-dev.csv", "job-2-dev.csv", "sweep.csv", "sweep.png", "report.html", "notes.png", ".files"}
    assert {path.name for path in (study.out / "report").iterdir()} == kept


def test_a_job_is_done_again_only_if_its_clips_changed_or_on_request(study):
    study("2")
    study.manifest.with_name("a.wav").write_bytes(b"other sound")
    study("2")
    assert study.ran == [(2, "1")]
    study("2", "overwrite=true")
    assert study.ran == [(2, "1")]


def test_a_stopped_sweep_carries_on_in_the_same_folders(study):
    study.faults = {4: SystemExit(143)}
    assert study("2,4,5") == 143
    study.faults = {}
    assert study("2,4,5") == 0
    assert (study.ran, study.returned) == ([(4, "1"), (5, "2")], [0.5, 0.25, 0.2])


def test_failed_jobs_are_listed_and_lose_no_other(study):
    study.faults = {1: InputError("<b>too short"), 3: RuntimeError("out of memory")}
    message = study("1,2,3,4")
    assert f"{study.out / '0'}: <b>too short" in message
    assert f"{study.out / '2'}: RuntimeError: out of memory" in message
    assert (study.returned, study.ranked) == ([math.inf, 0.5, math.inf, 0.25], ["3", "1"])
    assert "<b>too short" in Page(study.out).text
    assert study("5") == 0
    assert study.ran == [(5, "0")]  # where the failed job had made nothing


def test_a_job_with_nothing_held_out_fails_only_under_an_optimising_sweeper(study):
    assert study("0") == 0
    assert math.isnan(study.returned[0])
    with patch.object(launchers, "optimises", return_value=True):
        assert "give data.dev" in study("0")
    assert study.returned == [math.inf]


def test_an_output_dir_that_varies_or_cannot_be_written_is_refused(study):
    assert "a sweep has one output_dir" in study("2,4", f"output_dir={study.out}/${{seed}}")
    assert "can't write there" in study("2", f"output_dir={study.manifest}/out")


def test_jobs_that_start_together_get_a_folder_each_and_a_jobs_tasks_share_theirs(tmp_path):
    def folder(number):
        with claim(tmp_path, tmp_path / "0", Job("same", "2026", number // 2, []), number % 2 == 0) as (claimed, _):
            return claimed

    with ThreadPoolExecutor(8) as pool:
        claimed = list(pool.map(folder, range(16)))
    assert claimed[::2] == claimed[1::2]
    assert len(set(claimed)) == 8


def test_a_task_that_starts_late_leaves_the_first_ones_error(tmp_path):
    job = Job("same", "2026", 0, [])
    replace(job, error="no such file").write(tmp_path / "0")
    with claim(tmp_path, tmp_path / "0", job, first_task=False):
        assert jobs_in(tmp_path)[tmp_path / "0"].error == "no such file"


def test_a_job_that_another_sweep_is_running_is_waited_for_and_not_done_twice(tmp_path):
    def again():
        with claim(tmp_path, tmp_path / "0", Job("same", "2027", 0, [])) as (folder, job):
            return folder.name, job.finished, job.wer

    waiting = Event()
    with ThreadPoolExecutor(1) as pool, patch.object(folders.log, "info", lambda *_: waiting.set()):
        with claim(tmp_path, tmp_path / "0", Job("same", "2026", 0, [])) as (folder, job):
            second = pool.submit(again)
            assert waiting.wait(60)
            replace(job, finished=True, wer=0.5).write(folder)
        assert second.result() == ("0", True, 0.5)


def test_a_sweep_that_srun_starts_twice_is_refused(study, monkeypatch):
    for name, value in {"STEP_NUM_TASKS": 2, "STEP_NODELIST": "localhost", "JOB_ID": 1, "STEP_ID": 0}.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    for name in ("SLURM_PROCID", "SLURM_LOCALID"):
        monkeypatch.setenv(name, "0")
    assert "each task would run the whole sweep" in study("2")


def test_a_workers_error_is_told_without_its_traceback():
    def fail(_):
        raise CacheError("cache: no room")

    with pytest.raises(CacheError) as caught:
        list(torch.utils.data.DataLoader([0], num_workers=1, collate_fn=fail))
    assert error_message(caught.value) == "cache: no room"
