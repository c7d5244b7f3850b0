from contextlib import nullcontext

import pytest
import torch

from avsr_torch.features.lips import LipContours, LipGeometry, LipProfiles, Lips, LipShape
from avsr_torch.recognition.components import build, describe
from tests.features.lips.drawn_mouths import CAVITY, DARK, LIPSTICK, PALE, TEETH, drawn, mouth_of

OPENINGS = (0, 4, 8, 14)


@pytest.fixture(scope="module")
def contours():
    return LipContours()


def assert_near(found, true):
    """Every point within 6% of an eye distance, and each frame's outer contour within 3% on average."""
    errors = (found.edges - true.edges).norm(dim=3) / 64
    assert errors.max() < 0.06, errors.amax(2)
    assert errors[:, ::3].mean((1, 2)).max() < 0.03, errors.mean(2)


@pytest.mark.parametrize("moustache", [False, True])
@pytest.mark.parametrize("inside", [CAVITY, TEETH], ids=["cavity", "teeth"])
@pytest.mark.parametrize("colours", [PALE, DARK, LIPSTICK], ids=["pale", "dark", "lipstick"])
def test_finds_both_contours_on_any_face(contours, colours, inside, moustache):
    mouth, true = drawn(*({"opening": gap, "inside": inside, "moustache": moustache, **colours} for gap in OPENINGS))
    assert_near(contours(mouth), true)


def test_follows_a_mouth_that_is_off_centre_narrow_or_wide(contours):
    changes = [{"shift": (4, 6)}, {"shift": (-4, -6)}, {"width": 42}, {"width": 60}]
    mouth, true = drawn(*({"opening": 5, **change} for change in changes))
    assert_near(contours(mouth), true)


def test_finds_the_contours_in_grey_pictures(contours):
    mouth, true = drawn(*({"opening": gap} for gap in OPENINGS))
    assert_near(contours(mouth_of(mouth.crops.mean(1, keepdim=True).expand(-1, 3, -1, -1))), true)


def test_a_third_of_the_light_gives_the_same_contours(contours):
    mouth, _ = drawn(*({"opening": gap} for gap in OPENINGS))
    torch.testing.assert_close(contours(mouth_of(mouth.crops / 3)).edges, contours(mouth).edges, atol=0.3, rtol=0)


@pytest.mark.parametrize("lip", [(200, 125, 115), (200, 115, 135)], ids=["orange-red", "past the wrap"])
def test_hue_times_saturation_finds_lips_on_both_sides_of_red(lip):
    mouth, true = drawn(*({"opening": gap, "lip": lip} for gap in OPENINGS))
    assert_near(LipContours("hue-saturation")(mouth), true)


def test_the_opening_grows_with_every_quarter_of_a_pixel(contours):
    mouth, _ = drawn(*({"opening": 4 + step / 4} for step in range(25)))
    edges = contours(mouth).edges[:, :, 8:13, 1].mean(2)
    steps = (edges[:, 2] - edges[:, 1]).diff()
    assert steps.min() > 0
    assert steps.max() < 0.75


def test_a_mirrored_picture_gives_mirrored_contours(contours):
    mouth, _ = drawn({"opening": 6, "shift": (2.3, 1)})
    mirrored = contours(mouth_of(mouth.crops.flip(3))).edges.flip(2) * torch.tensor([-1, 1]) + torch.tensor([95, 0])
    torch.testing.assert_close(mirrored, contours(mouth).edges, atol=0.01, rtol=0)


def test_a_frame_does_not_depend_on_its_piece(contours):
    crops = drawn({"opening": 3}, {"opening": 9, **DARK}, {"moustache": True})[0].crops
    alone = torch.cat([contours(mouth_of(crop[None])).edges for crop in crops])
    together = contours(mouth_of(crops.repeat(20, 1, 1, 1))).edges
    torch.testing.assert_close(together, alone.repeat(20, 1, 1, 1), atol=1e-3, rtol=0)


@pytest.mark.parametrize("colour", ["adaptive", "hue-saturation"])
def test_pictures_of_no_mouth_give_finite_measurements_and_edges_in_order(colour):
    noise = 255 * torch.rand(3, 64, 96, generator=torch.Generator().manual_seed(0))
    stripes = (255.0 * (torch.arange(64) // 4 % 2))[:, None].expand(3, 64, 96)
    blue = torch.tensor([0.0, 0, 255])[:, None, None].expand(3, 64, 96)
    mouth = mouth_of(torch.stack([noise * 0, noise * 0 + 255, noise, noise.round(decimals=-2), stripes, blue]))
    lips = LipContours(colour)(mouth)
    assert (lips.edges[..., 1].diff(dim=1) > -1e-4).all()
    for measure in (LipGeometry(), LipShape(), LipProfiles()):
        values = measure(mouth, lips)
        assert values.shape == (6, measure.dim)
        assert values.isfinite().all()


def test_no_frames_give_no_rows(contours):
    mouth = mouth_of(torch.zeros(0, 3, 64, 96))
    for measure in (LipGeometry(), LipShape(), LipProfiles()):
        assert measure(mouth, contours(mouth)).shape == (0, measure.dim)


def test_autocast_and_float64_change_nothing(contours):
    mouth, _ = drawn({"opening": 6})
    measures = (LipGeometry(), LipShape(), LipProfiles())
    expected = torch.cat([measure(mouth, contours(mouth)) for measure in measures], 1)
    with torch.autocast("cpu"):
        torch.testing.assert_close(torch.cat([measure(mouth, contours(mouth)) for measure in measures], 1), expected)
    precise = LipContours().double()(mouth)
    found = torch.cat([measure(mouth, precise) for measure in measures], 1)
    torch.testing.assert_close(found, expected.double(), atol=1e-3, rtol=1e-3)


def test_everything_stays_on_the_module_s_device(monkeypatch):
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # It does not know the meta device.
    mouth = mouth_of(torch.zeros(2, 3, 64, 96, device="meta"))
    lips = LipContours().to("meta")(mouth)
    assert all(measure(mouth, lips).is_meta for measure in (LipGeometry(), LipShape(), LipProfiles()))


def test_is_saved_as_its_arguments_alone():
    contours = LipContours("hue-saturation")
    assert not contours.state_dict()
    assert build(describe(contours)).colour == "hue-saturation"


def test_an_unknown_colour_map_is_named():
    with pytest.raises(ValueError, match=r"adaptive.*'red'"):
        LipContours("red")


def test_contours_run_from_the_left_corner_over_the_top():
    _, lips = drawn({"opening": 10})
    assert lips.outer[0, ::10].tolist() == [[22.5, 31.5], [47.5, 19.5], [72.5, 31.5], [47.5, 47.5]]
    assert lips.inner[0, ::10].tolist() == [[22.5, 31.5], [47.5, 27.5], [72.5, 31.5], [47.5, 37.5]]
    assert (lips.outer[0, 20:, 0].diff() < 0).all()
    assert torch.equal(Lips.from_edges(lips.edges).inner, lips.inner)
