import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from avsr_torch.data.corpora import read_manifest
from avsr_torch.data.media import Frames, Recording, write_media
from avsr_torch.recognition import extraction
from tests.commands import DRAWN_FACE, avsr

SETTINGS = [*DRAWN_FACE, "data.workers=0"]


def write_manifest(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("path", "text", "speaker", "start", "end"), *rows])
    return path


def sections(printed):
    """Each heading, without its count, and what is under it."""
    return {part.split(" (")[0]: part.partition("\n")[2] for part in printed.split("\n\n")[:-1]}


@pytest.fixture(scope="module")
def clips(synthetic):
    return [(each.clip.path, each.text) for each in read_manifest(synthetic.train)]


def test_a_folder_is_checked_and_then_trained_on_with_no_more_decoding(clips, tmp_path, capsys, monkeypatch):
    for path, text in clips:
        shutil.copy(path, tmp_path)
        (tmp_path / path.name).with_suffix(".txt").write_text(f"{text.title()}!\r\n", encoding="utf-8-sig")
    (tmp_path / "no text.mp4").touch()
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "empty.txt").write_text(clips[0][1])
    cache = f"cache_dir={tmp_path / '.cache'}"
    assert avsr("check", tmp_path, *SETTINGS, cache) == 1
    printed = capsys.readouterr().out
    assert [title for title in sections(printed) if "Problem" in title] == ["Problem: Clips that can't be used"]
    assert "train: 36 usable clips" in printed

    opened, recording = [], extraction.CorruptedRecording

    def spy(clip, corruptions, *others):
        opened.extend([] if corruptions else [clip.path.name])
        return recording(clip, corruptions, *others)

    monkeypatch.setattr(extraction, "CorruptedRecording", spy)
    brief = ["model.flat_start_iterations=1", "model.iterations=1", "model.joint_iterations=0", "model.mixtures=1"]
    brief += [f"stages.{stage}=null" for stage in ("sequence", "noise", "asynchrony", "weighting")]
    assert avsr("train", f"data.train={tmp_path}", *SETTINGS, cache, *brief, f"output_dir={tmp_path / '.run'}") == 0
    assert not opened
    skipped = json.loads((tmp_path / ".run/training.json").read_text())["skipped"]
    assert [Path(message.split(":")[0]).name for message in skipped] == ["no text.mp4", "empty.mp4"]


def test_a_sound_corpus_passes(synthetic, capsys):
    assert avsr("check", synthetic.train, synthetic.dev, synthetic.test, *SETTINGS, "--grammar", synthetic.grammar) == 0
    printed = capsys.readouterr().out
    assert "Problem" not in printed
    assert all(line in printed for line in ("train: 36 usable", "dev: 8 usable", "test: 8 usable"))


def test_each_kind_of_harm_is_listed_with_its_clips(synthetic, clips, tmp_path, capsys):
    others = [(each.clip.path, each.text) for each in read_manifest(synthetic.test)]
    sounds = [Recording(path).sound(16000) for path, _ in others]
    frames, text = list(Recording(others[0][0]).frames()), others[0][1]
    grey = [Frames(torch.full_like(piece.pixels, 128), piece.times) for piece in frames]
    write_media(tmp_path / "grey.mkv", grey, 25, sounds[0])
    write_media(tmp_path / "leaves.mkv", frames[:1] + grey, 25, sounds[1])
    write_media(tmp_path / "mute.mkv", [piece[::5] for piece in frames], 5)
    write_media(tmp_path / "loud.wav", sound=(30 * sounds[2]).clamp(-1, 1))
    write_media(tmp_path / "long.wav", sound=sounds[3].repeat(12))
    write_media(tmp_path / "blip.wav", sound=sounds[4][8000:8400])
    write_media(tmp_path / "cut.wav", sound=sounds[5])
    (tmp_path / "cut.wav").write_bytes((tmp_path / "cut.wav").read_bytes()[:-12000])
    (tmp_path / "text.mp4").write_text("no video")
    made = ["grey.mkv", "leaves.mkv", "mute.mkv", "loud.wav", "long.wav", "blip.wav", "cut.wav", "text.mp4", "gone.mp4"]
    typo = max((word for _, words in clips for word in words.split()), key=len) + "e"
    train = [*((*clip, "ann") for clip in clips), *((name, text) for name in made), (clips[9][0], typo)]

    shutil.copy(clips[0][0], tmp_path / "copy.mkv")
    write_media(tmp_path / "encoded.ogg", sound=0.5 * Recording(clips[1][0]).sound(44100), rate=44100)
    test = [
        ("copy.mkv", clips[0][1]),
        ("encoded.ogg", clips[1][1]),
        (*clips[2], "", 0.2),
        (others[6][0], "zebra", "bo"),
    ]
    manifests = write_manifest(tmp_path / "a=b (1).csv", train), write_manifest(tmp_path / "test.csv", test)
    assert avsr("check", *manifests, *SETTINGS) == 1
    found = sections(capsys.readouterr().out)
    expected = {
        "Problem: Clips that can't be used": ["gone.mp4", "blip.wav: too short", "text.mp4: not a sound"],
        "Problem: Recordings in both train and test": ["copy.mkv", "encoded.ogg", "test.csv, line 4"],
        "Problem: One recording with two texts": [typo],
        "Problem: Words in test that have no training": ["zebra"],
        "Warning: Twice in train": [clips[9][0].name],
        "Warning: Clips with no face": ["grey.mkv", "loud.wav", "long.wav", "cut.wav", "encoded.ogg"],
        "Warning: Clips with no sound": ["mute.mkv"],
        "Warning: A face that is often lost": ["leaves.mkv"],
        "Warning: Too few pictures": ["): 5 a second"],
        "Warning: Distorted sound": ["loud.wav"],
        "Warning: Far longer": ["long.wav"],
        "Warning: Damaged files": ["cut.wav"],
        "Warning: Speakers with no training clip": ["'bo', in test"],
    }
    for heading, names in expected.items():
        (lines,) = [lines.splitlines() for title, lines in found.items() if title.startswith(heading)]
        assert len(lines) == len(names), heading
        assert all(any(name in line for line in lines) for name in names), heading
    assert f"a misspelling of {typo[:-1]!r}" in found["Warning: Words with too few training examples: record 5 or more"]


def test_a_grammar_is_compared_with_the_transcripts(clips, tmp_path, capsys):
    (tmp_path / "phrases.txt").write_text(f"{clips[0][1]}\nzebra\n")
    manifest = write_manifest(tmp_path / "train.csv", [clips[0], (clips[1][0], "yak")])
    assert avsr("check", f"data.train={manifest}", *SETTINGS, "--grammar", tmp_path / "phrases.txt") == 1
    printed = capsys.readouterr().out
    assert "the word 'yak' is not in the grammar" in printed
    assert "Words of the grammar that have no training example, so can't be recognised (1)\n  'zebra'" in printed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["none.csv"], "none.csv: can't read"), (["seed=1"], "data.train"), (["a", "sed=1"], "sed"), ("abcd", "got 4")],
)
def test_wrong_arguments_get_a_message(arguments, message, capsys):
    assert avsr("check", *arguments) == 1
    assert message in capsys.readouterr().err


def test_many_missing_clips_stop_training_and_one_stops_a_test(clips, synthetic_run, tmp_path):
    manifest = write_manifest(tmp_path / "list.csv", [*clips[:8], ("gone.mp4", "up"), ("lost.mp4", "up")])
    stopped = avsr("train", f"data.train={manifest}", f"output_dir={tmp_path}")
    assert "2 of 10 clips can't be used" in stopped
    assert "line 10: there is no file 'gone.mp4'" in stopped
    write_manifest(manifest, [*clips, ("gone.mp4", "up")])
    model = f"model_dir={synthetic_run / 'model'}"
    assert "1 of 37 clips can't be used" in avsr("evaluate", model, f"data.test={manifest}", f"output_dir={tmp_path}")


def test_features_that_were_computed_elsewhere_are_checked_too(tmp_path, capsys):
    for number in range(5):
        np.save(tmp_path / f"{number}.npy", np.random.default_rng(number).normal(size=(30, 3)))
    (tmp_path / "bad.npy").write_text("no array")
    (tmp_path / "list.csv").write_text("text,lips@25\n" + "".join(f"go,{name}.npy\n" for name in [*range(5), "bad"]))
    assert avsr("check", tmp_path / "list.csv", "data.workers=0") == 1
    (lines,) = sections(capsys.readouterr().out).values()
    assert "bad.npy: this is not a whole .npy file" in lines
