import pytest
import torch

from avsr_torch.features.lips import LipGeometry
from tests.features.lips.drawn_mouths import CAVITY, DARK, PALE, TEETH, drawn


def test_measures_a_known_mouth():
    mouth, lips = drawn({"opening": 10, "width": 48, "shift": (2, -3)}, {})
    area = 2 / 3 * 48 * 10  # between two parabolas
    expected = torch.tensor([[48, 12, 4, 6, 16, area], [50, 8, 0, 0, 10, 0]])
    torch.testing.assert_close(LipGeometry()(mouth, lips)[:, :6], expected, atol=1e-4, rtol=0.01)


@pytest.mark.parametrize("colours", [PALE, DARK], ids=["pale", "dark"])
def test_teeth_are_counted_but_not_the_cavity_or_the_tongue(colours):
    insides = (TEETH, CAVITY, (215, 110, 115))
    area, teeth = LipGeometry()(*drawn(*({"opening": 12, "inside": inside, **colours} for inside in insides))).T[5:]
    assert teeth[0] > 0.85 * area[0]
    assert (teeth[1:] < 0.05 * area[1:]).all()
