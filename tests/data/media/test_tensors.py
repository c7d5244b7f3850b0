import wave
from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest
import torch
from PIL import Image
from torch.testing import assert_close

from avsr_torch.data.media import Recording
from avsr_torch.data.media.arrays import open_recording
from avsr_torch.data.media.tensors import SoundChunks, VideoChunks
from avsr_torch.errors import InputError
from tests.data.media.test_media import RATE, beep, decoded

STEREO = np.random.default_rng(0).integers(-9000, 9000, (44102, 2), np.int16)
PICTURES = np.random.default_rng(0).integers(0, 256, (30, 12, 16, 3), np.uint8)


def saved(path, samples, rate=44100):
    with wave.open(str(path), "wb") as file:
        file.setparams((samples.shape[1], 2, rate, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    return Recording(path)


@pytest.mark.parametrize(
    "audio",
    [
        STEREO,
        STEREO.T,
        STEREO.astype(">i2"),
        STEREO.astype(np.int32) << 16,
        STEREO / 32768,
        (STEREO / 32768).tolist(),
        torch.tensor(STEREO.T / 32768, requires_grad=True),
        torch.tensor(STEREO.T)[None],
    ],
    ids=lambda _: "",
)
def test_an_array_gives_the_sound_of_its_file(tmp_path, audio):
    expected = saved(tmp_path / "a.wav", STEREO).sound(RATE)
    assert_close(open_recording(audio, sample_rate=44100).sound(RATE), expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize("signs", [[1], [1, -1], [1] * 12])
@pytest.mark.parametrize("rate", [RATE, 44100])
def test_chunks_of_any_size_give_the_sound_of_their_file(tmp_path, signs, rate):
    samples, chunks = STEREO[:, :1] * np.array(signs, np.int16), SoundChunks(rate, RATE)
    cuts = [0, 0, 500, 501, 504, 504, 30000, len(samples)]
    pieces = [*(chunks.add(samples[first:last].T) for first, last in pairwise(cuts)), chunks.finish()]
    assert torch.equal(torch.cat(pieces), saved(tmp_path / "a.wav", samples, rate).sound(RATE))


@pytest.mark.parametrize(("gains", "level"), [([1, -1], 1), ([1, -0.8], 1), ([1, 1], 1), ([0, 1], 0.5), ([1, 0], 0.5)])
def test_no_wiring_of_two_channels_cancels_the_sound(tmp_path, gains, level):
    sound = beep(29.5, 30.0)
    samples = sound.numpy()[:, None] * gains * 32768 + np.random.default_rng(0).normal(0, 30, (len(sound), 2))
    heard = saved(tmp_path / "a.wav", samples.astype(np.int16), RATE).sound(RATE)
    assert float(heard @ sound / (sound @ sound)) == pytest.approx(level, abs=0.01)


@pytest.mark.parametrize(
    "video",
    [
        PICTURES,
        PICTURES / 255,
        PICTURES.astype(np.float32),
        PICTURES.astype(np.int64),
        PICTURES[..., ::-1].copy()[..., ::-1],
        np.concatenate([PICTURES, PICTURES[..., :1]], 3),
        list(PICTURES),
        [Image.fromarray(picture) for picture in PICTURES],
        torch.tensor(PICTURES).permute(0, 3, 1, 2),
        torch.tensor(PICTURES).permute(3, 0, 1, 2)[None],
        list(torch.tensor(PICTURES).permute(0, 3, 1, 2) / 255),
    ],
    ids=lambda _: "",
)
def test_frames_in_any_usual_form_are_the_same_pictures(video):
    pixels, times = decoded(open_recording(video, fps=Fraction(30000, 1001)))
    assert torch.equal(pixels, torch.tensor(PICTURES).permute(0, 3, 1, 2))
    assert times.tolist() == pytest.approx([n * 1.001 / 30 for n in range(30)])


def test_single_and_grey_pictures_follow_one_another_and_are_copied():
    chunks, buffer = VideoChunks(10), PICTURES[0].copy()
    pieces = [
        chunks.add(each) for each in (buffer, buffer[..., 0], PICTURES[:5, ..., 0], [], buffer.transpose(2, 0, 1))
    ]
    buffer[:] = 0
    assert torch.cat([piece.times for piece in pieces]).tolist() == pytest.approx([n / 10 for n in range(8)])
    assert pieces[1].pixels[0, 2].tolist() == pieces[4].pixels[0, 0].tolist() == PICTURES[0, ..., 0].tolist()
    assert chunks.add(buffer, 2.5).times.tolist() == [2.5]
    with pytest.raises(InputError, match="rise"):
        chunks.add(buffer, 2.5)


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ({}, "expected a file's path"),
        ({"clip": STEREO}, "sample_rate="),
        ({"clip": "a.wav", "sample_rate": RATE}, "not beside"),
        ({"audio": STEREO, "sample_rate": 16}, "from 1,000 to 768,000"),
        ({"video": PICTURES}, "needs fps="),
        ({"audio": STEREO.tobytes(), "sample_rate": RATE}, "frombuffer"),
        ({"audio": STEREO.tolist(), "sample_rate": RATE}, "no known full scale"),
        ({"audio": PICTURES, "sample_rate": RATE}, r"got \[30, 12, 16, 3\]"),
        ({"audio": np.full(100, np.nan), "sample_rate": RATE}, "not finite"),
        ({"video": STEREO, "fps": 25}, r"got \[44102, 2\]"),
        ({"video": PICTURES / 127.5 - 1, "fps": 25}, "got -1 to 1"),
        ({"video": PICTURES * np.nan, "fps": 25}, "got nan"),
        ({"video": [PICTURES[0], PICTURES[0, 1:]], "fps": 25}, "differ in size"),
    ],
)
def test_an_array_that_is_not_understood_gets_advice(arguments, advice):
    with pytest.raises(InputError, match=advice):
        list(open_recording(**arguments).pieces(RATE))
