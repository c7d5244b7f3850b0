import json
import shutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from avsr_torch.cli.main import main
from avsr_torch.data.media import Frames, Recording, write_media
from tests.features.lips.drawn_mouths import drawn

BLANK = 2  # opening frames


@pytest.fixture(scope="module")
def talking(tmp_path_factory):
    """A clip of an opening mouth at twice a crop's size, and its outer lip in each frame."""
    mouth, lips = drawn(*({"opening": gap} for gap in range(10)))
    pixels = F.interpolate(mouth.crops, scale_factor=2, mode="bilinear").byte()
    pixels[:BLANK] = 128
    path = tmp_path_factory.mktemp("clips") / "talk, $1.mkv"
    write_media(path, [Frames(pixels, mouth.times)], 25, torch.arange(6400).sin() / 2)
    return path, 2 * lips.outer + 0.5


@pytest.fixture
def inspect(capsys, monkeypatch, tmp_path):
    """Runs the command in an empty folder, and gives its status, standard output and standard error."""
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: (main(["inspect", *map(str, arguments)]), *capsys.readouterr())


def objects(output):
    return [json.loads(line, parse_constant=pytest.fail) for line in output.splitlines()]


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_json_has_each_frame_in_the_picture_s_pixels_and_writes_nothing(inspect, talking, tmp_path):
    path, outer = talking
    status, output, _ = inspect(path, "--mouth-crops", "--format", "json")
    [result] = objects(output)
    frames = result.pop("frames")
    assert (status, result, names(tmp_path)) == (0, {"path": str(path)}, [])
    assert frames[1] == {"time": 0.04, "valid": False, "eyes": None, "outer_lip": None}
    assert [frame["valid"] for frame in frames] == [False] * BLANK + [True] * 8
    found = torch.tensor([frame["outer_lip"] for frame in frames[BLANK:]])
    assert (found - outer[BLANK:]).norm(dim=2).mean() < 2.5


def test_draws_a_sheet_a_video_with_sound_and_curves(inspect, talking, tmp_path):
    status, output, _ = inspect(talking[0], "--mouth-crops")
    written = ["talk, $1.curves.png", "talk, $1.overlay.mp4", "talk, $1.sheet.png"]
    assert (status, names(tmp_path / "inspect")) == (0, written)
    assert "8 of 10 frames" in output
    video = Recording(tmp_path / "inspect" / written[1])
    assert (sum(map(len, video.frames())), video.has_audio) == (10, True)

    # The sheet's third tile starts with the picture, enlarged three times.
    sheet = torch.from_numpy(np.array(Image.open(tmp_path / "inspect" / written[2]))).permute(2, 0, 1)
    picture = sheet[:, :384, 2 * sheet.shape[2] // 3 :][:, :, :576]
    marked = (picture == torch.tensor([0, 255, 0])[:, None, None]).all(0).nonzero().flip(1)
    assert torch.cdist(3 * talking[1][2] + 1, marked.float()).amin(1).mean() < 6


def test_a_failing_file_is_reported_and_the_rest_go_on(inspect, talking, tmp_path):
    (tmp_path / "notes.mp4").write_text("not a video")
    status, output, errors = inspect("notes.mp4", "absent.mp4", talking[0], "--mouth-crops", "--format", "json")
    assert status == 1
    assert [list(result) for result in objects(output)] == [["path", "error"]] * 2 + [["path", "frames"]]
    assert "notes.mp4" in errors
    assert "absent.mp4" in errors


def test_pictures_replace_neither_each_other_nor_an_input(inspect, tmp_path):
    (tmp_path / "other").mkdir()
    inputs = ["a.png", "other/A.png", "a.sheet.png"]
    for path in inputs:
        Image.new("RGB", (33, 17), "red").save(path)
    assert inspect(*inputs, "--mouth-crops", "--out", ".")[0] == 0
    assert names(tmp_path) == ["A-3.sheet.png", "a-2.sheet.png", "a.png", "a.sheet.png", "a.sheet.sheet.png", "other"]
    assert Image.open("a.sheet.png").size == (33, 17)


def test_sound_alone_gives_no_frames_and_a_spectrogram(inspect, tmp_path):
    write_media("short.wav", sound=torch.zeros(100))
    status, output, errors = inspect("short.wav", "--format", "json", "--out", "seen")
    assert (status, objects(output)) == (0, [{"path": "short.wav", "frames": []}])
    assert "no video" in errors
    assert names(tmp_path / "seen") == ["short.curves.png"]


def test_a_folder_that_cannot_be_made_is_named(inspect, talking, tmp_path):
    shutil.copy(talking[0], "taken")
    status, _, errors = inspect(talking[0], "--mouth-crops", "--out", "taken")
    assert status == 1
    assert "can't write to taken" in errors


def test_a_silent_clip_with_no_face_is_no_failure(inspect, tmp_path):
    write_media("wall.mp4", [Frames(torch.full((3, 3, 48, 64), 90, dtype=torch.uint8), torch.arange(3) / 25)])
    status, output, _ = inspect("wall.mp4")
    assert (status, output.splitlines()[0]) == (0, "wall.mp4: no face")
    assert len(names(tmp_path / "inspect")) == 3


def test_a_photograph_gives_one_frame_and_one_picture(real_data, inspect, tmp_path):
    name, labels = next(iter(json.loads((real_data / "faces/landmarks.json").read_text()).items()))
    _, output, _ = inspect(real_data / "faces" / name, "--format", "json", "--out", "seen")
    [frame] = objects(output)[0]["frames"]
    assert (torch.tensor(frame["eyes"]) - torch.tensor(labels["eyes"])).abs().max() < 8
    assert (torch.tensor(frame["outer_lip"][::20]) - torch.tensor(labels["outer_lip"][::6])).abs().max() < 6
    assert len(names(tmp_path / "seen")) == 1
