import math
from itertools import pairwise

import av
import pytest
import torch
import torch.nn.functional as F
from av.video.reformatter import ColorRange

from avsr_torch.data.corruption import Mpeg4
from avsr_torch.data.frames import Frames, Orientation, Planes
from avsr_torch.data.media import Recording


def drifting(count=30, height=96, width=128, fps=25):
    """A random texture that moves by a pixel a frame. It has one tint, which half-size chroma can hold."""
    coarse = torch.rand(1, 1, 12, 30, generator=torch.Generator().manual_seed(0)) * 0.9 + torch.tensor(
        [0.25, 0, -0.2]
    ).view(3, 1, 1)
    texture = (40 + 170 * F.interpolate(coarse, (height, width + count), mode="bilinear"))[0].byte()
    pixels = torch.stack([texture[:, :, index : index + width] for index in range(count)])
    return Frames(pixels, torch.arange(count, dtype=torch.float64) / fps)


def compressed(kbps, video):
    return Frames.gather(pair for piece in Mpeg4(kbps)([video], torch.Generator()) for pair in piece.timed())


def error(first, second):
    return (first.pixels.float() - second.pixels).abs().mean().item()


@pytest.mark.parametrize("fps", [25, 50])
@pytest.mark.parametrize("kbps", [8, 32, 64])
def test_the_bitrate_follows_the_timestamps(kbps, fps):
    # A picture this small shrinks by whole rows of macroblocks, so its size falls in steps.
    assert Mpeg4(kbps).bitrate([drifting(fps=fps)]) == pytest.approx(kbps, rel=0.15)


def test_a_bitrate_out_of_reach_is_reported_as_it_is():
    assert Mpeg4(1).bitrate([drifting()]) > 1.5
    assert Mpeg4(100_000).bitrate([drifting()]) < 2000
    assert math.isnan(Mpeg4(8).bitrate([]))


def test_fewer_bits_give_a_worse_picture_and_the_same_one_each_time():
    video = drifting()
    errors = [error(compressed(kbps, video), video) for kbps in (4, 16, 64, 512)]
    assert all(worse > better for worse, better in pairwise(errors))
    assert errors[0] > 10 > 3 > errors[-1]
    assert error(compressed(16, video), compressed(16, video)) == 0


@pytest.mark.parametrize("kbps", [4, 5000])
@pytest.mark.parametrize(("count", "height", "width"), [(1, 1, 1), (2, 35, 51), (97, 32, 48)])
def test_pictures_keep_their_size_and_their_uneven_times(count, height, width, kbps):
    video = drifting(count, height, width)
    video = Frames(video.pixels, video.times**1.2 + 0.5)
    result = compressed(kbps, video)
    assert result.pixels.shape == video.pixels.shape
    assert torch.equal(result.times, video.times)


@pytest.mark.parametrize(
    ("form", "matrix", "levels"), [("yuv420p", 1, ColorRange.MPEG), ("yuvj420p", 5, ColorRange.JPEG)]
)
def test_a_turned_picture_with_colour_tags_looks_the_same(form, matrix, levels):
    frame = av.VideoFrame.from_ndarray(drifting(1).pixels[0].permute(1, 2, 0).contiguous().numpy()).reformat(
        format=form
    )
    frame.colorspace, frame.color_range = matrix, levels
    video = Frames.gather([(0.0, Planes(frame, Orientation(True, 1, -1)))])
    assert error(compressed(5000, video), video) < 1.5


@pytest.mark.parametrize("kbps", [4, 8, 16, 32, 64, 128, 256, 512])
def test_a_grid_clip_lands_near_each_bitrate(real_data, kbps):
    assert Mpeg4(kbps).bitrate(Recording(real_data / "grid/s2/bbaf1n.mpg").frames()) == pytest.approx(kbps, rel=0.1)
