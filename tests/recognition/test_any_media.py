import json

import numpy as np
import pytest
from PIL import Image

from avsr_torch import Recognizer
from avsr_torch.data.corpora import read_manifest
from avsr_torch.errors import InputError
from tests.commands import avsr
from tests.recognition.recordings import SOUNDS, VIDEOS, Take


@pytest.fixture(scope="module")
def model(synthetic_run):
    return Recognizer.load(synthetic_run / "model")


@pytest.fixture(scope="module")
def said(synthetic):
    return read_manifest(synthetic.train)[0]


@pytest.fixture(scope="module")
def take(said):
    return Take(said.clip)


def assert_same_words(model, said, fusion, *clip, **arrays):
    """The words, and their places to within two pictures."""
    found, original = model.transcribe(*clip, fusion=fusion, **arrays), model.transcribe(said.clip, fusion)
    assert found.text == said.text, fusion
    middles = [[(word.start + word.end) / 2 for word in each.words] for each in (found, original)]
    assert middles[0] == pytest.approx(middles[1], abs=0.08), fusion
    return found


@pytest.mark.parametrize("name", VIDEOS)
def test_any_video_gives_the_same_words_by_each_stream_and_by_both(model, said, take, tmp_path, name):
    path = VIDEOS[name](take, tmp_path / name)
    for fusion in (None, "audio", "video"):
        assert assert_same_words(model, said, fusion, path).warnings == ()


@pytest.mark.parametrize("name", SOUNDS)
def test_any_sound_file_gives_the_same_words_to_an_audio_visual_model(model, said, take, tmp_path, name):
    path = SOUNDS[name](take, tmp_path / name)
    assert assert_same_words(model, said, None, path).warnings == (f"{path}: has no video",)


def test_tensors_and_arrays_stand_in_for_a_file(model, said, take):
    sound, pictures = take.recording.sound(48000), take.pixels.permute(0, 2, 3, 1).numpy()
    stereo = (sound.numpy()[:, None] * [32767, 32767]).astype(np.int16)
    assert_same_words(model, said, None, sound, sample_rate=48000)
    assert_same_words(model, said, None, list(pictures), fps=25)
    assert_same_words(model, said, "video", video=take.pixels / 255, fps=25)
    assert assert_same_words(model, said, None, audio=stereo, sample_rate=48000, video=pictures, fps=25).warnings == ()
    with pytest.raises(InputError, match="sample_rate"):
        model.transcribe(sound)


@pytest.mark.parametrize("lost", [slice(0, 12), slice(-20, None)], ids=["grey opening", "leaves"])
def test_the_sound_carries_on_where_the_face_is_missing(model, said, take, tmp_path, lost):
    pixels = take.pixels.clone()
    pixels[lost] = 128
    (warning,) = assert_same_words(model, said, None, take.film(tmp_path / "a.mp4", pixels=pixels)).warnings
    assert f"a.mp4: no face in {len(pixels[lost])} of its {len(pixels)}" in warning


def test_a_truncated_file_says_so(model, take, tmp_path):
    path = take.convert(tmp_path / "cut.mkv")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 7 // 10])
    assert any("cut.mkv: truncated" in warning for warning in model.transcribe(path).warnings)


def test_each_file_that_is_no_recording_gets_its_cause_and_the_others_go_on(
    synthetic_run, said, take, tmp_path, capsys
):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "text.mp4").write_text("some words\n" * 50)
    (tmp_path / "list.m3u8").write_text(
        f"#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\n{said.clip.path}\n#EXT-X-ENDLIST\n"
    )
    Image.fromarray(take.pixels[0].permute(1, 2, 0).numpy()).save(tmp_path / "face.jpg")
    unfinished = take.convert(tmp_path / "unfinished.mp4")
    unfinished.write_bytes(unfinished.read_bytes()[:5000])
    causes = {
        "empty.mp4": "is empty",
        "text.mp4": "not a sound, video or picture file",
        "list.m3u8": "not a sound, video or picture file",
        "face.jpg": "is a photograph",
        "unfinished.mp4": "its index",
        "gone.mp4": "no such file",
    }
    files = [*(tmp_path / name for name in causes), said.clip.path]
    assert avsr("transcribe", synthetic_run / "model", *files, "--format", "json") == 1
    *failed, last = map(json.loads, capsys.readouterr().out.splitlines())
    for (name, cause), line in zip(causes.items(), failed, strict=True):
        assert line["error"].startswith(str(tmp_path / name))
        assert cause in line["error"]
    assert last["text"] == said.text
