"""Training on real speech. The test manifests are left to the published figures."""

import json
import random

import torch
from torch.nn.functional import pad

from avsr_torch import Recognizer
from avsr_torch.data.corpora import Utterance, read_manifest
from avsr_torch.data.media import Clip, Recording, write_media
from tests.commands import avsr


def write_manifest(path, utterances):
    path.write_text("\n".join(["path,text", *(f"{each.clip.path},{each.text}" for each in utterances)]))
    return path


def test_grid_sentences_are_learned_from_video_and_text(real_data, tmp_path):
    grid = real_data / "grid"
    train = write_manifest(tmp_path / "train.csv", read_manifest(grid / "train.csv")[::4])
    dev = read_manifest(grid / "dev.csv")[::3]
    options = f"data.dev={write_manifest(tmp_path / 'dev.csv', dev)}", f"grammar={grid}/grid.jsgf"
    options += "stages.noise.copies=175", "stages.weighting.copies=80", "stages.confidence.copies=60"
    assert avsr("train", f"data.train={train}", *options, f"output_dir={tmp_path}/run") == 0
    rates = json.loads((tmp_path / "run/training.json").read_text())["dev_wer"]
    assert max(rates["audio"], rates["msp"]) <= 0.05
    assert rates["video"] <= 0.25

    model = Recognizer.load(tmp_path / "run/model")
    errors = []
    for utterance in dev:
        (alignment,) = (grid / "alignments").rglob(f"{utterance.clip.path.stem}.align")
        marks = [line.split() for line in alignment.read_text().splitlines() if line.split()[2] not in ("sil", "sp")]
        for word, (start, end, _) in zip(model.transcribe(utterance.clip, "audio").words, marks, strict=True):
            errors += [abs(word.start - int(start) / 25000), abs(word.end - int(end) / 25000)]
    assert sum(errors) / len(errors) < 0.05

    grey_opening = model.transcribe(grid / "s1/lrarzn.mkv")
    assert grey_opening.text.startswith("lay red")
    assert "no face in" in grey_opening.warnings[0]


def test_isolated_digits_are_learned_from_four_examples_each(real_data, tmp_path):
    spoken = [each for each in read_manifest(real_data / "digits/train.csv") if each.speaker == "nicolas"]
    parts = {"train": "0123", "dev": "45"}
    manifests = [
        f"data.{name}={write_manifest(tmp_path / f'{name}.csv', [e for e in spoken if e.clip.path.stem[-1] in takes])}"
        for name, takes in parts.items()
    ]
    assert avsr("train", *manifests, "model.states=16", "model.mixtures=1", f"output_dir={tmp_path}/run") == 0
    summary = json.loads((tmp_path / "run/training.json").read_text())
    assert summary["skipped"] == []
    assert summary["dev_wer"]["audio"] <= 0.05


def test_one_long_clip_with_pauses_does_the_short_ones_no_harm(real_data, tmp_path):
    spoken = [each for each in read_manifest(real_data / "digits/train.csv") if each.speaker == "jackson"]
    train, dev = ([each for each in spoken if each.clip.path.stem[-1] in takes] for takes in ("0123", "45"))
    draw = random.Random(0)
    said = draw.choices(train, k=28)
    sound = torch.cat([pad(Recording(each.clip).sound(8000), (draw.randint(8000, 15000), 0)) for each in said])
    hiss = 0.01 * torch.randn(len(sound), generator=torch.Generator().manual_seed(0))
    write_media(tmp_path / "long.wav", sound=sound + hiss, rate=8000)
    train.append(Utterance(Clip(tmp_path / "long.wav"), " ".join(each.text for each in said), None, "long.wav"))
    files = [
        f"data.{name}={write_manifest(tmp_path / f'{name}.csv', own)}" for name, own in (("train", train), ("dev", dev))
    ]
    assert avsr("train", *files, "stages.noise=null", "stages.confidence=null", f"output_dir={tmp_path}/run") == 0
    summary = json.loads((tmp_path / "run/training.json").read_text())
    assert (summary["skipped"], summary["dev_wer"]["audio"]) == ([], 0)
