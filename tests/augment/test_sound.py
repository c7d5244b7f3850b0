import math

import pytest
import torch
from torch.testing import assert_close

from avsr_torch.data.corruption import Clipping, Echo, room_response

RATE = 8000


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


@pytest.mark.parametrize("rt60", [0.2, 0.5, 2.0])
def test_a_room_has_its_reverberation_time_by_schroeders_integral(rt60):
    response = room_response(rt60, RATE, seeded()).double()
    remaining = 10 * response[1:].square().flip(0).cumsum(0).flip(0).log10()
    samples_for_30_db = ((remaining < remaining[0] - 5) & (remaining > remaining[0] - 35)).sum().item()
    assert 2 * samples_for_30_db / RATE == pytest.approx(rt60, rel=0.05)
    assert response.norm() == pytest.approx(1, rel=1e-5)
    assert response[1:].square().sum() / response[0] ** 2 == pytest.approx(rt60 / 0.5, rel=1e-4)


def test_an_echo_of_a_click_is_the_room_with_no_delay_and_no_wrap():
    click = torch.zeros(2000)
    click[1000] = 0.5
    response = room_response(0.5, RATE, seeded())[:1000]
    assert_close(Echo(0.5)(click, RATE, seeded()), torch.cat([torch.zeros(1000), 0.5 * response / response.norm()]))
    assert not torch.equal(Echo(0.5)(click, RATE, seeded()), Echo(0.5)(click, RATE, seeded(1)))
    assert torch.equal(Echo(0)(click, RATE, seeded()), click)


def test_clipping_saturates_at_the_clips_own_peak():
    sound = torch.tensor([0.001, -0.01, 0.1, -0.2])
    assert_close(Clipping(20 * math.log10(5))(sound, RATE, seeded()), torch.tensor([0.005, -0.05, 0.2, -0.2]))


@pytest.mark.parametrize("length", [0, 1, 100])
@pytest.mark.parametrize("corruption", [Echo(), Clipping()])
def test_silence_stays_silent(corruption, length):
    assert torch.equal(corruption(torch.zeros(length), RATE, seeded()), torch.zeros(length))
