import json
from pathlib import Path

import pytest
import srt

from avsr_torch.cli import arguments
from avsr_torch.errors import InputError
from avsr_torch.recognition import Transcript, Word
from avsr_torch.recognition.formats import FORMATS
from avsr_torch.recognition.transcript_files import write_transcripts


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def said(path):
    """A transcript that tells which file it came from."""
    if path.stem == "bad":
        raise InputError(f"{path}: the file is empty")
    return Transcript((Word(f"é{path.as_posix().replace(' ', '')}", 0.5, 1.0, 0.9),), duration=2.0)


def write(names, form, out=None):
    return write_transcripts([Path(name) for name in names], said, form, out and Path(out))


def written(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_text(encoding="utf-8") for path in files}


def test_the_command_offers_every_format():
    assert tuple(FORMATS) == arguments.FORMATS


def test_several_files_print_their_paths_before_their_words(capsys):
    assert write(["a.mp4", "b.mp4"], "text") == 0
    assert capsys.readouterr().out == "a.mp4\téa.mp4\nb.mp4\téb.mp4\n"


@pytest.mark.parametrize("form", ["srt", "vtt", "textgrid"])
def test_a_format_of_one_recording_is_never_run_together(form):
    with pytest.raises(InputError, match="--out"):
        write(["a.mp4", "b.mp4"], form)


def test_files_that_share_a_name_each_get_their_own(capsys):
    assert write(["in/on/1.mp4", "in/off/1.mp4", "in/off/1.wav", "in/on/take 1.2.mp4"], "srt", "out") == 0
    assert {name: next(srt.parse(content)).content for name, content in written("out").items()} == {
        "on/1.srt": "éin/on/1.mp4",
        "off/1.mp4.srt": "éin/off/1.mp4",
        "off/1.wav.srt": "éin/off/1.wav",
        "on/take 1.2.srt": "éin/on/take1.2.mp4",
    }
    assert capsys.readouterr().out == ""


def test_ctm_keeps_recordings_apart(capsys):
    assert write(["on/1.mp4", "off/1.mp4", "on/a b.mp4", "on/a_b.mp4", "on/stop.mp4"], "ctm") == 0
    names = [line.split()[0] for line in capsys.readouterr().out.splitlines()]
    assert names == ["on_1", "off_1", "on_a_b", "on_a_b-4", "stop"]


def test_nothing_is_overwritten_and_the_other_files_go_on(capsys):
    Path("a.txt").write_text("the user's own transcript")
    Path("b.txt").symlink_to("elsewhere.txt")
    assert write(["a.mp4", "b.mp4", "bad.mp4", "c.mp4"], "text", ".") == 1
    assert written(".") == {"a.txt": "the user's own transcript", "c.txt": "éc.mp4\n"}
    errors = capsys.readouterr().err
    assert "a.txt exists already" in errors and "b.txt exists already" in errors and "bad.mp4: the file" in errors


def test_a_failed_write_leaves_no_file(monkeypatch, capsys):
    def full(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_text", full)
    assert write(["a.mp4"], "json", "out") == 1
    assert not written("out")
    assert "a.json: can't write there (No space left" in capsys.readouterr().err


def test_a_json_file_names_its_recording():
    assert write(["in/a.mp4"], "json", "out") == 0
    assert json.loads(written("out")["a.json"])["path"] == "in/a.mp4"


def test_out_may_name_the_file_of_one_recording():
    assert write(["a.mp4"], "srt", "out/talk.SRT") == 0
    assert list(written("out")) == ["talk.SRT"]
    with pytest.raises(InputError, match="add --format vtt"):
        write(["a.mp4"], "text", "talk.vtt")
    with pytest.raises(InputError, match="name a folder"):
        write(["a.mp4", "b.mp4"], "json", "all.json")


def test_an_empty_result_is_explained(capsys):
    assert write_transcripts([Path("a.mp4")], lambda _: Transcript(()), "text", None) == 0
    printed = capsys.readouterr()
    assert printed.out == "\n" and "a.mp4: no words" in printed.err
