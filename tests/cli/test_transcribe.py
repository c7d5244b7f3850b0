import io
import json
import os
import shutil
import subprocess
import sys

import pytest
import textgrid
import torch
import webvtt

from avsr_torch.data.corpora import read_manifest
from avsr_torch.data.media import Recording, write_media
from tests.commands import avsr


def test_one_file_prints_only_its_words(synthetic_run, synthetic, capsys):
    said = read_manifest(synthetic.test)[0]
    assert avsr("transcribe", synthetic_run / "model", said.clip.path) == 0
    assert capsys.readouterr().out == f"{said.text}\n"


def test_json_keeps_the_order_and_goes_on_past_a_bad_file(synthetic_run, synthetic, tmp_path, capsys):
    said = read_manifest(synthetic.test)[0]
    (tmp_path / "empty.mp4").touch()
    files = [tmp_path / "empty.mp4", tmp_path / "absent.mp4", shutil.copy(said.clip.path, tmp_path / "a b,c=d.mkv")]
    assert avsr("transcribe", synthetic_run / "model", *files, "--format", "json", "--fusion", "audio") == 1
    empty, absent, good = rows = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [row["path"] for row in rows] == [str(file) for file in files]
    assert "empty.mp4" in empty["error"]
    assert "absent.mp4" in absent["error"]
    assert good["text"] == said.text
    assert [list(word) for word in good["words"]] == [["word", "start", "end", "confidence"]] * len(said.text.split())


def test_a_fresh_process_prints_utf8_in_any_locale_and_imports_no_training_library(synthetic_run, synthetic, tmp_path):
    program = "import sys; from avsr_torch.cli.main import main; main(); print(*sys.modules)"
    clip = shutil.copy(read_manifest(synthetic.test)[0].clip.path, tmp_path / "свет.mkv")
    command = [sys.executable, "-c", program, "transcribe", synthetic_run / "model", clip, "--format", "ctm"]
    printed = subprocess.check_output(command, encoding="utf-8", env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    modules = printed.splitlines()[-1].split()
    assert printed.startswith("свет 1 ") and "torch" in modules
    assert not {"pytorch_lightning", "hydra", "torchvision", "matplotlib", "torch._dynamo"} & set(modules)


def test_subtitles_go_to_a_file_for_each_recording(synthetic_run, synthetic, tmp_path):
    clips = read_manifest(synthetic.test)[:2]
    paths = [said.clip.path for said in clips]
    assert avsr("transcribe", synthetic_run / "model", *paths, "--format", "VTT", "--out", tmp_path) == 0
    for said in clips:
        assert [cue.text for cue in webvtt.read(tmp_path / f"{said.clip.path.stem}.vtt")] == [said.text]


def test_another_grammar_allows_sentences_that_training_never_had(synthetic_run, synthetic, tmp_path, capsys):
    first, second = read_manifest(synthetic.train)[:2]
    sound = torch.cat([Recording(first.clip).sound(16000)[:-3000], Recording(second.clip).sound(16000)[3000:]])
    write_media(tmp_path / "both.mkv", None, 25, sound, 16000)
    (tmp_path / "orders.txt").write_text(f"Soup, now!\n{first.text.title()}, {second.text}.\n")
    assert avsr("transcribe", synthetic_run / "model", tmp_path / "both.mkv", "--grammar", tmp_path / "orders.txt") == 0
    assert capsys.readouterr().out == f"{first.text} {second.text}\n"


@pytest.mark.parametrize(
    ("content", "message"), [("bake cake\n", "not trained on 'cake'"), ("#JSGF V1.0;\npublic <a> = (bake;", "line 2")]
)
def test_a_grammar_that_cannot_be_used_stops_the_command(synthetic_run, tmp_path, capsys, content, message):
    (tmp_path / "orders.txt").write_text(content)
    assert avsr("transcribe", synthetic_run / "model", "clip.mp4", "--grammar", tmp_path / "orders.txt") == 1
    printed = capsys.readouterr()
    assert not printed.out and "orders.txt" in printed.err and message in printed.err


def test_align_reads_its_text_from_a_file_or_standard_input(synthetic_run, synthetic, tmp_path, monkeypatch, capsys):
    said = read_manifest(synthetic.test)[0]
    command = "align", synthetic_run / "model", said.clip.path
    assert avsr(*command, *said.text.split()) == 0
    words = json.loads(capsys.readouterr().out)["words"]
    saved = said.text.upper().replace(" ", "\r\n")
    (tmp_path / "said.txt").write_bytes(saved.encode("utf-8-sig"))
    assert avsr(*command, tmp_path / "said.txt") == 0
    assert json.loads(capsys.readouterr().out)["words"] == words
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(saved.encode("utf-8-sig"))))
    assert avsr(*command, "-", "--format", "textgrid", "--out", tmp_path) == 0
    (tier,) = textgrid.TextGrid.fromFile(tmp_path / f"{said.clip.path.stem}.TextGrid")
    intervals = [(each.mark, each.minTime, each.maxTime) for each in tier if each.mark]
    assert intervals == [(word["word"], word["start"], word["end"]) for word in words]
    assert [word["word"] for word in words] == said.text.split()

    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(saved.encode("utf-16"))))
    assert avsr(*command, "-") == 0
    assert json.loads(capsys.readouterr().out)["words"] == words
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("arrêt".encode("cp1252"))))
    assert avsr(*command, "-") == 1
    assert "not UTF-8" in capsys.readouterr().err


def test_a_folder_stands_for_its_clips(synthetic_run, synthetic, tmp_path, capsys):
    said = read_manifest(synthetic.test)[0]
    (tmp_path / "on").mkdir()
    (tmp_path / "notes.txt").touch()
    assert avsr("transcribe", synthetic_run / "model", tmp_path) == 1
    assert "holds no clips" in capsys.readouterr().err
    clips = [shutil.copy(said.clip.path, tmp_path / name) for name in ("a.MKV", "on/b.mkv")]
    assert avsr("transcribe", synthetic_run / "model", tmp_path) == 0
    assert capsys.readouterr().out == "".join(f"{clip}\t{said.text}\n" for clip in clips)
