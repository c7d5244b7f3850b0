import json
from importlib.resources import files

import numpy as np
import pytest
import torch
from hydra.utils import instantiate
from omegaconf import OmegaConf

from avsr_torch.data.corruption import CoveredMouth, DroppedFrames, Freeze, Shift
from avsr_torch.data.frames import Frames, regroup
from avsr_torch.errors import InputError
from avsr_torch.recognition.components import describe


def shown(corruption, count=10, piece=3, seed=0):
    """The times in ms, and which picture is shown at each, of a video whose pictures are numbered."""
    pixels = torch.arange(count, dtype=torch.uint8).view(-1, 1, 1, 1).expand(-1, 3, 2, 2)
    video = regroup(Frames(pixels, torch.arange(count, dtype=torch.float64) / 25).timed(), piece)
    pairs = [pair for part in corruption(video, torch.Generator().manual_seed(seed)) for pair in part.timed()]
    return [round(1000 * time) for time, _ in pairs], [int(picture[0, 0, 0]) for _, picture in pairs]


@pytest.mark.parametrize(
    ("seconds", "first", "last"), [(0, 0, 9), (0.08, 0, 7), (-0.08, 2, 9), (0.05, 0, 7), (-0.21, 6, 9), (1, 0, -1)]
)
def test_a_shift_moves_pictures_exactly_and_stays_inside_the_clip(seconds, first, last):
    times, pictures = shown(Shift(seconds))
    assert pictures == list(range(first, last + 1))
    assert times == [40 * picture + round(1000 * seconds) for picture in pictures]


def test_a_frozen_picture_stays_while_time_goes_on():
    assert shown(Freeze()) == (list(range(0, 400, 40)), [0] * 10)
    assert shown(Freeze(0.16))[1] == [0, 1, 2, 3] + [4] * 6


def test_dropped_frames_are_the_share_asked_for_and_the_rest_keep_their_times():
    times, pictures = shown(DroppedFrames(0.3), 250)
    assert len(pictures) == pytest.approx(175, abs=20)
    assert times == [40 * picture for picture in pictures]
    assert pictures == shown(DroppedFrames(0.3), 250, piece=25)[1] != shown(DroppedFrames(0.3), 250, seed=1)[1]
    assert shown(DroppedFrames(1))[1] == [0]
    assert shown(DroppedFrames(0))[1] == list(range(10))


def test_a_cover_changes_its_rectangle_alone_and_not_its_input():
    pixels = torch.zeros(2, 3, 10, 20, dtype=torch.uint8)
    (piece,) = CoveredMouth(0.25, 0.6, 0.5, 0.9)([Frames(pixels, torch.arange(2))], torch.Generator())
    assert not pixels.any()
    pixels[:, :, 6:9, 5:10] = 128
    assert torch.equal(piece.pixels, pixels)
    with pytest.raises(InputError, match="left < right"):
        CoveredMouth(left=0.9)


def test_the_default_cover_hides_every_grid_mouth_and_no_eye(real_data):
    with np.load(real_data / "grid/landmarks.npz") as clips:
        points = np.concatenate(list(clips.values())) / [360, 288]
    cover = CoveredMouth()
    covered = ((points > [cover.left, cover.top]) & (points < [cover.right, cover.bottom])).all(2)
    assert covered[np.isfinite(points).all((1, 2)), 3:].all()
    assert not covered[:, :2].any()


@pytest.mark.parametrize("name", ["clipping", "covered", "dropped", "echo", "freeze", "mpeg4", "shift"])
def test_a_config_builds_a_corruption_whose_settings_all_reach_the_cache_key(name):
    config = OmegaConf.create((files("avsr_torch.conf") / "corruption" / f"{name}.yaml").read_text())[name]
    described = json.loads(json.dumps(describe(instantiate(config))))
    assert described == {"$type": config.pop("_target_").rpartition(".")[2], **config}
