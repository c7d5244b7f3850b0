"""Tracking with a fixed starting place, on a texture whose motion is known."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F

from avsr_torch.data.media import Frames, Recording, write_media
from avsr_torch.errors import InputError
from avsr_torch.features.lips import FixedFace, Mouth, MouthTracker, Pixels
from tests.features.lips.scenes import centres_of, eyes_of, film, track

SIZE = (160, 200)
EYES, MOUTH = torch.tensor([79.5 + 55.5j, 119.5 + 55.5j]), 99.5 + 103.5j
TRACKER = MouthTracker(FixedFace(eyes=((0.4, 0.35), (0.6, 0.35)), nose=(0.5, 0.5), mouth=(0.5, 0.65)))


def texture(seed=0):
    coarse = 40 + 170 * torch.rand(1, 3, 16, 20, generator=torch.Generator().manual_seed(seed))
    return F.interpolate(coarse, SIZE, mode="bicubic").clamp(0, 255).round().byte()


def moving(count=60):
    """A head that sways, tilts by 20 degrees either way and comes 40% closer."""
    phase = torch.arange(count) / 60
    turns = torch.polar(1 + 0.4 * phase, math.radians(20) * torch.sin(2 * math.pi * phase))
    shifts = (100 + 70j) * (1 - turns) + 25 * torch.sin(9 * phase) + 8j * torch.sin(5 * phase)
    return film(texture(), shifts, turns, SIZE), shifts, turns


def test_a_moving_head_is_followed_to_a_fraction_of_a_pixel():
    pixels, shifts, turns = moving()
    mouth = track(TRACKER, pixels)
    assert mouth.valid.all()
    assert (eyes_of(mouth) - (shifts[:, None] + turns[:, None] * EYES)).abs().max() < 0.3
    assert (centres_of(mouth) - (shifts + turns * MOUTH)).abs().max() < 0.3
    assert (mouth.crops - mouth.crops[0]).abs().mean((1, 2, 3)).max() < 2


def test_to_frame_says_where_each_crop_pixel_came_from():
    pixels = moving()[0]
    mouth = track(TRACKER, pixels)
    rows, columns = torch.meshgrid(torch.arange(64.0), torch.arange(96.0), indexing="ij")
    where = torch.einsum("tij,hwj->thwi", mouth.to_frame, torch.stack([columns, rows, torch.ones(64, 96)], 2))
    expected = F.grid_sample(pixels.float(), 2 * where / torch.tensor([199, 159]) - 1, "bilinear", "border", True)
    torch.testing.assert_close(mouth.crops, expected, atol=0.05, rtol=0)
    torch.testing.assert_close(64 * mouth.to_frame[:, :, 0], mouth.eyes[:, 1] - mouth.eyes[:, 0])


@pytest.mark.parametrize("piece", [1, 7, 60])
def test_results_do_not_depend_on_how_the_video_is_cut(piece):
    pixels = moving()[0]
    whole, cut = track(TRACKER, pixels), track(TRACKER, pixels, piece)
    torch.testing.assert_close(vars(cut), vars(whole), atol=0, rtol=0)


def test_an_endless_video_is_read_at_most_a_block_ahead():
    clock = itertools.count()
    mouths = TRACKER.track(Frames(texture(), torch.tensor([n / 25])) for n in clock)
    assert [len(mouth) for mouth in itertools.islice(mouths, 3)] == [25, 25, 25]
    assert next(clock) == 75


def test_the_crop_follows_neither_the_jaw_nor_the_light():
    pixels = texture().repeat(20, 1, 1, 1)
    for n in range(20):
        pixels[n, :, 92:] = pixels[n, :, 92:].roll(n, 1)
        pixels[n] = pixels[n] * (1 - n / 40) + n
    assert (centres_of(track(TRACKER, pixels)) - MOUTH).abs().max() < 0.1


def test_flat_frames_are_invalid_and_keep_their_place():
    pixels = texture().repeat(60, 1, 1, 1)
    shown = torch.ones(60, dtype=torch.bool)
    shown[:12] = shown[20:53] = False
    pixels[~shown] = 128
    mouth = track(TRACKER, pixels)
    assert torch.equal(mouth.valid, shown)
    assert mouth.times.tolist() == [n / 25 for n in range(60)]
    for values in (mouth.crops, mouth.eyes, mouth.to_frame, Pixels()(mouth)):
        assert not values[~shown].any()


def test_a_mouth_below_the_picture_is_invalid():
    shifts = 2j * torch.arange(35)
    mouth = track(TRACKER, film(texture(), shifts, torch.ones(35), SIZE))
    assert mouth.valid[:28].all()
    assert not mouth.valid[29:].any()


@pytest.mark.parametrize("period", [2.3, 3.4, 4.7])
def test_detail_finer_than_a_crop_pixel_is_averaged_out(period):
    pixels = F.interpolate(texture().float(), scale_factor=8, mode="bilinear")
    stripes = 30 * torch.cos(2 * math.pi * torch.arange(1600) / period)
    plain, striped = (track(TRACKER, picture.clamp(0, 255).round().byte()) for picture in (pixels, pixels + stripes))
    # A crop pixel is 5 pixels wide here. A mean over that width passes at most 0.22 of a finer wave.
    assert (plain.crops - striped.crops).abs().mean() < 0.22 * stripes.abs().mean()


def test_a_file_is_tracked_like_its_pixels(tmp_path):
    write_media(tmp_path / "a.mp4", [Frames(moving(30)[0], torch.arange(30))])
    pieces = list(Recording(tmp_path / "a.mp4").frames())
    from_planes = Mouth.cat(TRACKER.track(pieces))
    expected = track(TRACKER, torch.cat([piece.pixels for piece in pieces]))
    assert (centres_of(from_planes) - centres_of(expected)).abs().max() < 0.1
    assert (from_planes.crops - expected.crops).abs().mean() < 3


@pytest.mark.parametrize("size", [(1, 1), (2, 3), (9, 200)])
@pytest.mark.parametrize("tracker", [TRACKER, MouthTracker(None)])
def test_tiny_pictures_give_finite_crops(tracker, size):
    assert track(tracker, texture()[..., : size[0], : size[1]].expand(3, -1, -1, -1)).crops.isfinite().all()


def test_clips_that_are_mouths_already_are_only_resized():
    pixels = torch.cat([texture(), torch.full((1, 3, *SIZE), 90, dtype=torch.uint8)])
    mouth = track(MouthTracker(None), pixels)
    assert mouth.valid.tolist() == [True, False]
    assert (mouth.crops[0] - F.adaptive_avg_pool2d(pixels[0].float(), (64, 96))).abs().mean() < 2
    assert centres_of(mouth)[0].item() == pytest.approx(99.5 + 79.5j)


def test_pixel_features_ignore_brightness_and_contrast():
    pixels = texture()
    features = Pixels()(track(MouthTracker(None), torch.cat([pixels, pixels // 2 + 60, texture(1)])))
    assert features.shape == (3, Pixels().dim)
    assert (features[0] - features[1]).abs().max() < 0.05
    assert (features[0] - features[2]).abs().mean() > 0.5


@pytest.mark.parametrize("tracker", [TRACKER, MouthTracker(None)])
def test_grey_crops_give_the_same_pixel_features(tracker):
    pixels = moving(5)[0]
    pixels[0] = 0
    colour, grey = (next(tracker.track([Frames(pixels, torch.arange(5))], grey=grey)) for grey in (False, True))
    assert grey.crops.shape == (5, 1, 64, 96)
    torch.testing.assert_close(Pixels()(grey), Pixels()(colour), atol=1e-3, rtol=0)


def test_autocast_changes_nothing():
    pixels = moving(5)[0]
    with torch.autocast("cpu"):
        mouth = track(TRACKER, pixels)
    assert torch.equal(mouth.crops, track(TRACKER, pixels).crops)


@pytest.mark.parametrize("eyes", [((120, 80), (160, 80)), ((0.6, 0.3), (0.4, 0.3)), ((0.4, 0.3),)])
def test_a_fixed_face_that_cannot_be_one_is_refused(eyes):
    with pytest.raises(InputError, match="fixed face"):
        FixedFace(eyes, (0.5, 0.5), (0.5, 0.7))


def test_later_looks_correct_a_first_one_that_was_off():
    class OffAtFirst(FixedFace):
        looks = 0

        def refine(self, frames, faces):
            self.looks += 1
            return torch.cat([faces[:, :3], torch.full((len(faces), 1), MOUTH + 3j * (self.looks == 1))], 1)

    fixed = TRACKER.locator
    mouth = track(MouthTracker(OffAtFirst(fixed.eyes, fixed.nose, fixed.mouth)), texture().expand(325, -1, -1, -1))
    errors = (centres_of(mouth) - MOUTH).abs()
    assert errors[[0, 99, 100, -1]].tolist() == pytest.approx([3, 3, 3 / 2, 3 / 6], abs=0.05)
