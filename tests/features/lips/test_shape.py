import torch

from avsr_torch.features.lips import LipProfiles, Lips, LipShape
from tests.features.lips.drawn_mouths import drawn, mouth_of


def test_shape_ignores_centre_angle_and_width():
    mouth, lips = drawn({"opening": 10})
    turn = 1.3 * torch.tensor([[0.96, 0.28], [-0.28, 0.96]])
    moved = Lips(lips.outer @ turn + 5, lips.inner @ turn + 5)
    torch.testing.assert_close(LipShape()(mouth, moved), LipShape()(mouth, lips))


def test_shape_is_in_widths_from_the_middle_of_the_mouth():
    points = LipShape()(*drawn({"opening": 10})).view(80, 2)[::10] * 50
    expected = torch.tensor([[-25.0, 0], [0, -12], [25, 0], [0, 16], [-25, 0], [0, -4], [25, 0], [0, 6]])
    torch.testing.assert_close(points, expected, atol=1e-4, rtol=0)


def test_profiles_cross_each_contour_from_the_inside_out():
    mouth, lips = drawn({"opening": 14})
    outer, inner = LipProfiles()(mouth, lips).view(2, 20, 7)[:, [5, 15]]  # the middles of both lips
    skin, lip, cavity = outer[0, -1], outer[0, 0], inner[0, 0]
    assert cavity < 0.2 * lip < 0.2 * 0.8 * skin
    for part, level in ((outer[:, :3], lip), (outer[:, 4:], skin), (inner[:, :3], cavity), (inner[:, 4:], lip)):
        torch.testing.assert_close(part, level.expand_as(part), atol=0.04, rtol=0)


def test_profiles_ignore_exposure():
    mouth, lips = drawn({"opening": 6})
    torch.testing.assert_close(LipProfiles()(mouth_of(mouth.crops / 4), lips), LipProfiles()(mouth, lips))
