import av
import pytest
import torch
import torch.nn.functional as F
from av.video.reformatter import ColorRange, Colorspace

from avsr_torch.data.frames import Box, Frames, Orientation, Planes, regroup

CPU = torch.device("cpu")


def smooth_picture():
    coarse = 40 + 170 * torch.rand(1, 3, 3, 4, generator=torch.Generator().manual_seed(0))
    return F.interpolate(coarse, (96, 128), mode="bilinear").round().byte()


@pytest.mark.parametrize("step", [1, 2, 6])
@pytest.mark.parametrize("colorspace", [Colorspace.ITU601, Colorspace.ITU709])
@pytest.mark.parametrize("color_range", [ColorRange.MPEG, ColorRange.JPEG])
def test_a_window_of_decoded_planes_is_that_part_of_the_upright_picture(step, colorspace, color_range):
    picture = smooth_picture()
    frame = av.VideoFrame.from_ndarray(picture[0].permute(1, 2, 0).contiguous().numpy(), format="rgb24")
    frame = frame.reformat(format="yuv420p", dst_colorspace=colorspace, dst_color_range=color_range)
    planar = Frames.gather([(0.0, Planes(frame, Orientation(True, -1, 1)))])
    upright = Frames(picture.rot90(1, (2, 3)), torch.zeros(1))
    box = Box(10, 20, 71, 101)
    torch.testing.assert_close(planar.window(box, step, CPU), upright.window(box, step, CPU), atol=5, rtol=0)
    torch.testing.assert_close(planar.pixels, upright.pixels, atol=7, rtol=0)
    grey, expected = (frames.window(box, step, CPU, grey=True) for frames in (planar, upright))
    torch.testing.assert_close(grey, expected, atol=2 if colorspace == Colorspace.ITU601 else 20, rtol=0)


def test_regrouping_keeps_every_picture_with_its_time():
    frames = Frames(torch.arange(7, dtype=torch.uint8).view(7, 1, 1, 1).expand(7, 3, 2, 2), torch.arange(7) / 4)
    pieces = list(regroup(frames.timed(), 3))
    assert [len(piece) for piece in pieces] == [3, 3, 1]
    assert torch.equal(torch.cat([piece.pixels for piece in pieces]), frames.pixels)
    assert torch.equal(torch.cat([piece.times for piece in pieces]), frames.times)


def test_pixels_of_the_wrong_kind_are_refused():
    with pytest.raises(ValueError, match="uint8"):
        Frames(torch.rand(2, 3, 8, 8), torch.arange(2))
    with pytest.raises(ValueError, match="times"):
        Frames(torch.zeros(2, 3, 8, 8, dtype=torch.uint8), torch.arange(3))
