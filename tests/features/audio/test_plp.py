from importlib.resources import files

import numpy as np
import pytest
import scipy.linalg
import scipy.signal
import torch
from hydra.utils import instantiate
from omegaconf import OmegaConf
from torch.testing import assert_close

from avsr_torch.data.media import Recording
from avsr_torch.features.audio import PLP
from avsr_torch.features.signal import Signal, clock
from avsr_torch.recognition.components import build, describe

both = pytest.mark.parametrize("rasta", [False, True])


def glide(seconds=1.0, rate=8000):
    t = torch.arange(round(rate * seconds)) / rate
    noise = torch.randn(len(t), generator=torch.Generator().manual_seed(0))
    return 0.3 * (2 * torch.pi * (200 + 700 * t) * t).sin() * (9 * t).sin() + 0.01 * noise


def masking(bark):
    if bark < -1.3 or bark > 2.5:
        return 0.0
    return 10 ** (2.5 * (bark + 0.5)) if bark < -0.5 else 1.0 if bark < 0.5 else 10 ** (0.5 - bark)


def textbook(sound, rate, rasta, order=12):
    """Hermansky's steps, a frame at a time in float64. The cepstrum is taken from the model's spectrum."""
    hop, width = rate // 100, rate * 3 // 100
    size = 2 ** int(np.ceil(np.log2(width)))
    padded = np.pad(sound.double().numpy(), (hop, width), "edge")
    frames = [padded[start : start + width] for start in range(0, len(sound), hop)]
    power = np.abs(np.fft.rfft(frames * scipy.signal.get_window("hamming", width), size)) ** 2
    hertz = np.arange(size // 2 + 1) * rate / size
    barks = 6 * np.log(hertz / 600 + np.sqrt((hertz / 600) ** 2 + 1))
    centres = np.linspace(0, barks[-1], int(np.ceil(barks[-1])) + 1)
    bands = (power * (hertz <= 0.475 * rate)) @ [[masking(centre - bark) for centre in centres] for bark in barks]
    if rasta:
        logs = np.pad(np.log(bands), ((2, 2), (0, 0)), "edge")
        slopes = scipy.signal.lfilter([0.2, 0.1, 0, -0.1, -0.2], 1, logs, axis=0)[4:]
        bands = np.exp(scipy.signal.lfilter([1], [1, -0.94], slopes, axis=0))
    w = 1200 * np.pi * np.sinh(centres / 6)
    loudness = (bands * (w**2 + 56.8e6) * w**4 / ((w**2 + 6.3e6) ** 2 * (w**2 + 0.38e9))) ** 0.33
    loudness[:, 0], loudness[:, -1] = loudness[:, 1], loudness[:, -2]
    rows = []
    for spectrum in loudness:
        lags = np.fft.ifft([*spectrum, *spectrum[-2:0:-1]]).real[: order + 1]
        predictor = scipy.linalg.solve_toeplitz(lags[:-1], lags[1:])
        model = (lags[0] - predictor @ lags[1:]) / np.abs(np.fft.fft([1, *-predictor], 4096)) ** 2
        rows.append(np.fft.ifft(np.log(model)).real[: order + 1])
    return torch.tensor(np.array(rows))


def assert_textbook(sound, rate, rasta):
    ours, expected = PLP(rate, depth=200, rasta=rasta)(sound).double(), textbook(sound, rate, rasta)
    assert_close(ours[:, 1:], expected[:, 1:], atol=2e-4, rtol=0)
    assert_close(ours[:, 0].diff(), expected[:, 0].diff(), atol=2e-4, rtol=0)  # the energy's zero is the loudest frame


@both
@pytest.mark.parametrize("rate", [8000, 16000])
def test_every_frame_matches_the_textbook_computation(rate, rasta):
    assert_textbook(glide(0.777, rate), rate, rasta)


@both
def test_real_speech_matches_the_textbook_computation(real_data, rasta):
    assert_textbook(Recording(real_data / "digits/0_george_0.wav").sound(8000), 8000, rasta)


@both
def test_neither_gain_nor_the_rest_of_a_batch_changes_anything(rasta):
    plp = PLP(rasta=rasta)
    batch = plp(torch.stack([glide() / 1000, 50 * glide().flip(0)])[:, None])
    assert_close(batch, torch.stack([plp(glide()), plp(glide().flip(0))])[:, None], atol=1e-3, rtol=0)


@both
def test_a_frame_does_not_depend_on_sound_much_more_than_a_second_ahead(rasta):
    later = torch.cat([glide(2), 3 * glide(1)])
    assert_close(PLP(rasta=rasta)(later)[:95], PLP(rasta=rasta)(glide(2))[:95], atol=1e-4, rtol=0)


def test_rasta_removes_a_fixed_channel():
    sound = glide()
    tilted = sound + 0.7 * sound.roll(1)
    plain, rasta = ((plp(tilted) - plp(sound))[:, 1:].abs().mean() for plp in (PLP(), PLP(rasta=True)))
    assert rasta < plain / 4


@both
@pytest.mark.parametrize("rate", [8000, 48000])
def test_silence_and_a_pure_tone_after_it_are_finite(rate, rasta):
    plp = PLP(rate, rasta=rasta)
    for samples, frames in [(1, 1), (rate // 100, 1), (rate // 100 + 1, 2)]:
        assert plp(torch.zeros(samples)).isfinite().sum() == frames * 13
    assert plp(torch.cat([torch.zeros(2 * rate), torch.arange(rate).sin(), torch.zeros(rate)])).isfinite().all()


def test_more_coefficients_than_the_bands_support_are_refused():
    with pytest.raises(ValueError, match="1 to 16 coefficients"):
        PLP(coefficients=17)


@pytest.mark.parametrize("name", ["plp", "rasta_plp"])
def test_the_saved_stream_has_twelve_coefficients_and_thirteen_deltas(name):
    config = OmegaConf.create((files("avsr_torch.conf") / "audio" / f"{name}.yaml").read_text())
    stream = build(describe(instantiate(config, _convert_="all")))
    values = PLP(rasta=name == "rasta_plp")(glide())
    assert torch.equal(stream.source.measures["plp"](glide()), values)
    features = stream.unstandardised(Signal(values, clock(100, values.device), torch.ones(100, dtype=bool))).values
    assert features.shape[1] == stream.dim == 25
    assert_close(features[:, :12], values[:, 1:])
    assert_close(features[50, 12:], torch.arange(-2.0, 3) @ values[48:53] / 10)
