import inspect
import json
import math

import pytest
import torch
import torch.nn.functional as F

from avsr_torch.data.corruption import Blur, Bursts, FileNoise, WhiteNoise
from avsr_torch.data.media import Frames, write_media
from avsr_torch.errors import InputError

RATE = 8000


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def tone(hertz, seconds, rate=RATE):
    return 0.3 * torch.sin(2 * math.pi * hertz * torch.arange(round(seconds * rate)) / rate)


def decibels(sound, noise):
    return 10 * math.log10(sound.square().mean() / noise.square().mean())


@pytest.fixture
def hum(tmp_path):
    write_media(tmp_path / "hum.wav", sound=tone(1000, 1, 16000) * torch.linspace(0.5, 1, 16000), rate=16000)
    return tmp_path / "hum.wav"


@pytest.fixture(params=["white", "file", "bursts"])
def noise(request, hum):
    return {"white": WhiteNoise(5), "file": FileNoise(hum, 5), "bursts": Bursts(5, 0.2)}[request.param]


@pytest.mark.parametrize("snr", [-10, 0, 20])
@pytest.mark.parametrize("seconds", [0.25, 2.5])
def test_the_snr_is_over_the_whole_clip(hum, snr, seconds):
    sound = F.pad(tone(200, seconds), (0, 1000))
    for corruption in (WhiteNoise(snr), FileNoise(hum, snr)):
        assert decibels(sound, corruption(sound, RATE, seeded()) - sound) == pytest.approx(snr, abs=1e-3)


def test_bursts_take_half_of_each_period_at_the_snr():
    sound = tone(200, 4)
    added = Bursts(-10, period=1)(sound, RATE, seeded()) - sound
    on, lengths = (added != 0).unique_consecutive(return_counts=True)
    assert len(on) == 9
    assert lengths[1:-1].tolist() == [RATE // 2] * 7
    assert decibels(sound, added[added != 0]) == pytest.approx(-10, abs=0.2)


def test_a_noise_file_keeps_its_pitch_at_another_rate(hum):
    sound = tone(200, 1)
    assert torch.fft.rfft(FileNoise(hum, 0)(sound, RATE, seeded()) - sound).abs().argmax() == 1000


def test_silence_in_a_noise_file_is_passed_over(tmp_path):
    write_media(tmp_path / "gap.wav", sound=F.pad(tone(1000, 0.1), (0, 5 * RATE)), rate=RATE)
    sound = tone(200, 0.1)
    added = FileNoise(tmp_path / "gap.wav", 3)(sound, RATE, seeded()) - sound
    assert decibels(sound, added) == pytest.approx(3, abs=1e-3)


def test_a_noise_file_is_known_by_its_content_and_must_have_sound(hum):
    before = FileNoise(hum, 0).digest
    write_media(hum, sound=torch.zeros(100), rate=RATE)
    assert FileNoise(hum, 0).digest != before
    with pytest.raises(InputError, match=r"hum\.wav: the noise recording is silent"):
        FileNoise(hum, 0)(tone(200, 1), RATE, seeded())


def test_only_the_generator_decides_the_noise(noise):
    sound, state = tone(200, 0.5), torch.get_rng_state()
    first, again, other = (noise(sound, RATE, seeded(seed)) for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(sound, tone(200, 0.5))
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("length", [0, 1, 100])
def test_silence_stays_silent(noise, length):
    assert torch.equal(noise(torch.zeros(length), RATE, seeded()), torch.zeros(length))


def test_a_corruption_is_rebuilt_from_its_attributes(noise):
    arguments = {name: getattr(noise, name) for name in inspect.signature(type(noise)).parameters}
    rebuilt = type(noise)(**json.loads(json.dumps(arguments)))
    assert torch.equal(rebuilt(tone(200, 1), RATE, seeded()), noise(tone(200, 1), RATE, seeded()))


@pytest.mark.parametrize("sigma", [0.5, 2, 13])
@pytest.mark.parametrize("size", [(1, 1), (20, 150), (70, 9)])
def test_blur_is_a_gaussian_convolution_with_repeated_edges(sigma, size):
    pixels = torch.randint(256, (2, 3, *size), dtype=torch.uint8, generator=seeded())
    times = torch.tensor([0.0, 0.04])
    radius = math.ceil(3 * sigma)
    kernel = torch.exp(-(torch.arange(-radius, radius + 1.0).double() ** 2) / (2 * sigma**2))
    expected = F.pad(pixels.double(), [radius] * 4, mode="replicate")
    for axis in (2, 3):
        expected = expected.unfold(axis, len(kernel), 1) @ kernel / kernel.sum()
    (piece,) = Blur(sigma)([Frames(pixels, times)], seeded())
    assert piece.pixels.dtype == torch.uint8
    assert (piece.pixels - expected).abs().max() < 0.501
    assert piece.times.tolist() == times.tolist()


def test_no_blur_changes_nothing_and_pieces_are_taken_one_at_a_time():
    first, second = (Frames(torch.zeros(1, 3, 4, 4, dtype=torch.uint8), torch.zeros(1)) for _ in range(2))
    pieces = iter([first, second])
    assert next(Blur(0)(pieces, seeded())) is first
    assert next(pieces) is second


@pytest.mark.parametrize(
    "build", [lambda: WhiteNoise(math.nan), lambda: WhiteNoise("10"), lambda: Bursts(0, 0), lambda: Blur(-1)]
)
def test_a_setting_out_of_range_is_refused(build):
    with pytest.raises(InputError, match="must be a number from"):
        build()
