import csv
import json
import logging
import shutil
from itertools import groupby

import pytest
import torch
from torch.testing import assert_close

from avsr_torch import Recognizer
from avsr_torch.data.corpora import read_manifest
from avsr_torch.data.media import Recording, write_media
from avsr_torch.training.running.output_lock import locked
from tests.commands import DRAWN_FACE, QUICK, avsr


def error_rate(directory, synthetic, fusion):
    arguments = f"model_dir={directory}/model", f"data.test={synthetic.test}", f"fusion={fusion}", "data.workers=0"
    assert avsr("evaluate", *arguments, f"output_dir={directory.parent}/{directory.name}-{fusion}") == 0
    return json.loads((directory.parent / f"{directory.name}-{fusion}" / "metrics.json").read_text())["wer"]


def with_rows(synthetic, directory, *rows):
    """The training manifest, with more rows."""
    lines = [f"{each.clip.path},{each.text}" for each in read_manifest(synthetic.train)]
    (directory / "train.csv").write_text("\n".join(["path,text", *lines, *rows]))
    return f"data.train={directory}/train.csv"


def test_each_stream_and_rule_learns_from_text_alone(synthetic_run, synthetic):
    assert error_rate(synthetic_run, synthetic, "audio") == 0
    assert error_rate(synthetic_run, synthetic, "msp") == 0
    assert error_rate(synthetic_run, synthetic, "video") < 0.3


def test_baum_welch_raises_the_likelihood_and_logs_it(synthetic_run):
    with (synthetic_run / "metrics.csv").open() as file:
        stages = {
            title: [float(row["log_likelihood"] or "nan") for row in rows]
            for title, rows in groupby(csv.DictReader(file), lambda row: row["stage"])
        }
    for title in ("audio: flat start", "audio: 1 Gaussian a state", "all streams together"):
        assert len(stages[title]) > 1
        assert stages[title] == sorted(set(stages[title]))
    assert (synthetic_run / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_longer_words_get_more_states(synthetic_run, synthetic):
    model = Recognizer.load(synthetic_run / "model")
    durations = {}
    for utterance in read_manifest(synthetic.train)[:12]:
        for word in model.transcribe(utterance.clip, "audio").words:
            durations.setdefault(word.word, []).append(word.end - word.start)
    for word, seconds in durations.items():
        assert model.words.states[word] == pytest.approx(sum(seconds) / len(seconds) / 0.02, rel=0.3)


def test_viterbi_training_with_fixed_states_and_split_mixtures(synthetic, tmp_path):
    options = "streams=[audio]", "model.method=viterbi", "model.states=8", "model.mixtures=3"
    assert avsr("train", *synthetic.overrides, *options, f"output_dir={tmp_path}/run") == 0
    model = Recognizer.load(tmp_path / "run/model")
    assert (set(model.words.states.values()), model.scorer.emissions["audio"].mixtures) == ({8}, 3)
    assert error_rate(tmp_path / "run", synthetic, "audio") == 0


def test_video_alone_trains_with_no_sound_to_align_it(synthetic, tmp_path):
    assert avsr("train", *synthetic.overrides, "streams=[video]", f"output_dir={tmp_path}/run") == 0
    assert list(Recognizer.load(tmp_path / "run/model").streams) == ["video"]
    assert error_rate(tmp_path / "run", synthetic, "video") < 0.35


def test_the_size_of_a_batch_does_not_change_the_model(synthetic, tmp_path):
    states = []
    for frames in (1500, 100_000):
        assert (
            avsr(
                "train",
                *synthetic.overrides,
                "streams=[audio]",
                f"data.batch_frames={frames}",
                f"output_dir={tmp_path}/{frames}",
            )
            == 0
        )
        states.append(Recognizer.load(tmp_path / f"{frames}/model").state_dict())
    assert_close(*states, atol=2e-3, rtol=1e-3)


def test_a_few_bad_clips_are_skipped_and_each_is_named_with_its_cause(synthetic, tmp_path, caplog):
    first = read_manifest(synthetic.train)[0]
    (tmp_path / "text.mp4").write_text("not a film")
    write_media(tmp_path / "blip.wav", sound=Recording(first.clip).sound(16000)[8000:8400])
    shutil.copy(first.clip.path, tmp_path / "wrong.mkv")
    manifest = with_rows(synthetic, tmp_path, "text.mp4,bake fish", "blip.wav,bake fish", "wrong.mkv,fish bake")
    assert avsr("train", *synthetic.overrides, manifest, "streams=[audio]", f"output_dir={tmp_path}/run") == 0
    unreadable, short, wrong = json.loads((tmp_path / "run/training.json").read_text())["skipped"]
    assert "text.mp4" in unreadable
    assert "blip.wav: too short for 'bake fish': it has 3 frames (0.03 s), and the words need at least 8" in short
    assert "wrong.mkv: the grammar can't hold 'fish bake'" in wrong
    assert "line 40" in wrong
    assert wrong in caplog.text


def test_many_bad_clips_stop_training(synthetic, tmp_path):
    path = read_manifest(synthetic.train)[0].clip.path
    manifest = with_rows(synthetic, tmp_path, *[f"{path},bake cake"] * 6)
    message = avsr("train", *synthetic.overrides, manifest, f"output_dir={tmp_path}/run")
    assert "6 of 42 clips can't be used" in message
    assert "the word 'cake' is not in the grammar" in message
    assert not (tmp_path / "run").exists()


def test_a_word_that_is_never_spoken_is_named_once_and_never_recognised(synthetic, tmp_path, caplog):
    (tmp_path / "more.jsgf").write_text(synthetic.grammar.read_text().replace("beef", "beef | rice"))
    options = f"grammar={tmp_path}/more.jsgf", "streams=[audio]", f"output_dir={tmp_path}/run"
    assert avsr("train", *synthetic.overrides, *options) == 0
    assert caplog.text.count("rice") == 1
    model = Recognizer.load(tmp_path / "run/model")
    assert "rice" not in model.grammar.vocabulary
    assert all(tensor.isfinite().all() for tensor in model.state_dict().values())


def test_a_dev_clip_with_a_word_that_training_never_heard_only_counts_as_an_error(synthetic, tmp_path):
    (tmp_path / "more.jsgf").write_text(synthetic.grammar.read_text().replace("beef", "beef | rice"))
    first, second = read_manifest(synthetic.test)[:2]
    (tmp_path / "dev.csv").write_text(f"path,text\n{first.clip.path},{first.text}\n{second.clip.path},bake rice")
    options = f"grammar={tmp_path}/more.jsgf", f"data.dev={tmp_path}/dev.csv", f"output_dir={tmp_path}/run"
    assert avsr("train", *synthetic.overrides, *options) == 0
    assert json.loads((tmp_path / "run/training.json").read_text())["dev_wer"]["adaptive"] >= 1 / 5


def test_with_only_a_manifest_training_says_what_it_chose(synthetic, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    assert avsr("train", f"data.train={synthetic.train}", *DRAWN_FACE, *QUICK, f"output_dir={tmp_path}/run") == 0
    for choice in ("Streams: audio, video", "any sequence of the transcripts' 9 words", "holding out 4"):
        assert choice in caplog.text
    assert error_rate(tmp_path / "run", synthetic, "audio") <= 0.05


def test_a_finished_model_is_not_overwritten_unasked(synthetic, synthetic_run):
    before = {path: path.read_bytes() for path in synthetic_run.rglob("*") if path.is_file()}
    assert "already holds a model" in avsr("train", *synthetic.overrides, "seed=1", f"output_dir={synthetic_run}")
    assert before == {path: path.read_bytes() for path in synthetic_run.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("data.train=nowhere.csv", "nowhere.csv: can't read the manifest"),
        ("grammar=nowhere.jsgf", "nowhere.jsgf: can't read the grammar"),
        ("data.speaker=nobody", "no clip has the speaker 'nobody'"),
        ("model.mixtures=0", "model.mixtures must be a whole number from 1 up"),
        ("model.frames_per_state=0", "model.frames_per_state must be above 0"),
        ("model.variance_floor=-1", "model.variance_floor must be above 0"),
        ("model.prior_count=-1", "model.prior_count must be 0 or more"),
        ("video.discriminants=9999", "got 9999"),
        ("+trainer.no_such=1", "bad settings under trainer"),
        ("trainer.precision=16", "trainer.precision must be one of"),
        ("stages.sequence.batch_size=0", "batch_size must be a whole number from 1 up"),
        ("stage_order=[noise,nothing]", "stage_order names 'nothing'"),
        ("fusion=best", "no fusion 'best'"),
    ],
)
def test_a_bad_setting_is_one_message_before_any_work(synthetic, tmp_path, override, cause):
    assert cause in avsr("train", *synthetic.overrides, override, f"output_dir={tmp_path}/run")
    assert not (tmp_path / "run").exists()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_a_model_trained_on_a_gpu_loads_on_the_cpu(synthetic, tmp_path):
    assert avsr("train", *synthetic.overrides, "trainer.accelerator=cuda", f"output_dir={tmp_path}/run") == 0
    said = read_manifest(synthetic.test)[0]
    assert Recognizer.load(tmp_path / "run/model").transcribe(said.clip).text == said.text


def test_a_second_job_in_a_folder_that_is_in_use_stops_and_touches_nothing(synthetic, synthetic_run, tmp_path):
    evaluate = "evaluate", f"model_dir={synthetic_run}/model", f"data.test={synthetic.test}"
    with locked(tmp_path):
        for command in ("train", *synthetic.overrides), evaluate:
            assert f"{tmp_path}: another job is writing there" in avsr(*command, f"output_dir={tmp_path}")
        assert [path.name for path in tmp_path.iterdir()] == [".lock"]
    assert avsr(*evaluate, "data.workers=0", f"output_dir={tmp_path}") == 0


def test_a_clip_past_the_limit_is_named_and_never_decoded(synthetic, tmp_path, monkeypatch):
    write_media(tmp_path / "long.wav", sound=torch.rand(61 * 8000) - 0.5, rate=8000)
    decoded, sound = [], Recording.sound
    monkeypatch.setattr(Recording, "sound", lambda self, rate: decoded.append(self.clip.path.name) or sound(self, rate))
    manifest = with_rows(synthetic, tmp_path, "long.wav,bake fish")
    assert avsr("train", *synthetic.overrides, manifest, "streams=[audio]", f"output_dir={tmp_path}/run") == 0
    (skipped,) = json.loads((tmp_path / "run/training.json").read_text())["skipped"]
    assert "long.wav: lasts 61 s, and training takes at most 60 s" in skipped
    assert "long.wav" not in decoded
