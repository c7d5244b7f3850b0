"""The detector, and tracking with it on real faces."""

import json
import math

import kornia
import numpy as np
import pytest
import torch
import torch.nn.functional as F

from avsr_torch.data.media import Recording
from avsr_torch.errors import InputError
from avsr_torch.features.lips import FaceDetector, Mouth, MouthTracker
from tests.features.lips.scenes import centres_of, eyes_of, film, track


@pytest.fixture(scope="module")
def tracker(real_data):
    tracker = MouthTracker(FaceDetector())
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCH_HOME", str(real_data / "torch_home"))
        tracker.prepare()
    return tracker


@pytest.fixture(scope="module")
def speakers(real_data):
    """Each speaker's last labelled clip: its pixels, eyes [T, 2] and mouth [T]."""
    clips = {}
    with np.load(real_data / "grid" / "landmarks.npz") as landmarks:
        for speaker, name in {name.split("/")[0]: name for name in sorted(landmarks)}.items():
            points = torch.view_as_complex(torch.from_numpy(landmarks[name]).float())
            pieces = Recording(next((real_data / "grid").glob(f"{name}.*"))).frames()
            clips[speaker] = torch.cat([piece.pixels for piece in pieces]), points[:, :2], points[:, 3:5].mean(1)
    return clips


def miss(found, expected, eyes):
    """The largest error, in eye distances."""
    return ((found - expected).abs().view(len(eyes), -1) / (eyes[:, 1:] - eyes[:, :1]).abs()).max()


@pytest.fixture
def offline(monkeypatch, tmp_path):
    def refuse(*args, **kwargs):
        raise RuntimeError("no route")

    monkeypatch.setattr("torch.hub.load_state_dict_from_url", refuse)  # which kornia 0.8 calls
    monkeypatch.setattr("kornia.models.yunet.model.load_state_dict_from_url", refuse, raising=False)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))


def test_weights_that_cannot_be_fetched_get_directions(offline, tmp_path):
    tracker = MouthTracker(FaceDetector())
    with pytest.raises(InputError, match=str(tmp_path / "hub" / "checkpoints" / "yunet_final.pth")):
        tracker.prepare()


def test_a_state_dict_is_enough_and_training_mode_changes_nothing(tracker, speakers, offline):
    copy = MouthTracker(FaceDetector())
    copy.load_state_dict(tracker.state_dict())
    copy.train().prepare()
    pixels = speakers["s2"][0][:5]
    assert torch.equal(track(copy, pixels).crops, track(tracker, pixels).crops)
    torch.testing.assert_close(copy.state_dict(), tracker.state_dict(), atol=0, rtol=0)
    assert not any(parameter.requires_grad for parameter in copy.parameters())


@pytest.mark.parametrize("grey", [False, True])
def test_every_speaker_is_followed(tracker, speakers, grey):
    for speaker, (pixels, eyes, mouths) in speakers.items():
        mouth = track(tracker, pixels[:, 1:2].expand(-1, 3, -1, -1) if grey else pixels)
        assert mouth.valid.all(), speaker
        assert miss(eyes_of(mouth), eyes, eyes) < 0.15, speaker
        assert miss(centres_of(mouth).mean(), mouths.mean(), eyes[:1]) < 0.08, speaker


def test_every_photograph_has_its_mouth_centred(tracker, real_data):
    for name, labels in json.loads((real_data / "faces" / "landmarks.json").read_text()).items():
        (mouth,) = tracker.track(Recording(real_data / "faces" / name).frames())
        eyes, lip = (torch.view_as_complex(torch.tensor([labels[key]])) for key in ("eyes", "outer_lip"))
        assert miss(eyes_of(mouth), eyes, eyes) < 0.15, name
        assert miss(centres_of(mouth), lip[:, [0, 6]].mean(), eyes) < 0.1, name


@pytest.mark.parametrize("speaker", ["s4", "s26"])
def test_a_head_that_sways_tilts_and_comes_closer(tracker, speakers, speaker):
    pixels, eyes, mouths = speakers[speaker]
    phase = torch.arange(75) / 75
    turns = torch.polar(0.7 + phase, math.radians(20) * torch.cos(2 * math.pi * phase))
    shifts = 180 + 170j - turns * mouths[0] + 80 * torch.sin(12 * phase)
    mouth = track(tracker, film(pixels, shifts, turns, (288, 360)))
    assert mouth.valid.all()
    assert miss((eyes_of(mouth) - shifts[:, None]) / turns[:, None], eyes, eyes) < 0.15
    assert miss(((centres_of(mouth) - shifts) / turns).mean(), mouths.mean(), eyes[:1]) < 0.08


@pytest.mark.parametrize(
    ("size", "zoom"), [((240, 320), 0.5), ((1080, 1920), 1.0), ((1920, 1080), 6), ((2160, 3840), 11)]
)
def test_small_faces_and_close_ups_from_240p_to_4k(tracker, speakers, size, zoom):
    pixels, eyes, mouths = (values[:1] for values in speakers["s31"])
    shift = complex(size[1], size[0]) / 2 - zoom * eyes.mean(1)
    mouth = track(tracker, film(pixels, shift, [zoom], size).expand(3, -1, -1, -1))
    assert mouth.valid.all()
    assert miss((centres_of(mouth) - shift) / zoom, mouths, eyes) < 0.08


def test_a_face_that_leaves_is_found_again_elsewhere(tracker, speakers):
    pixels, eyes, mouths = speakers["s32"]
    shifts = torch.zeros(75, dtype=torch.complex64)
    shifts[30:] = 90
    pixels = film(pixels, shifts, torch.ones(75), (288, 360))
    pixels[20:39] = F.interpolate(pixels[:1, :, :60, :60], (288, 360), mode="bilinear") ^ 15
    mouth = track(tracker, pixels)
    assert (~mouth.valid).nonzero()[:, 0].tolist() == list(range(20, 39))
    assert miss(centres_of(mouth)[39:].mean() - 90, mouths[39:].mean(), eyes[:1]) < 0.08


def test_of_two_faces_the_larger_is_kept_even_while_it_is_hidden(tracker, speakers):
    pixels, eyes, _ = speakers["s2"]
    other = film(speakers["s4"][0], torch.zeros(75), torch.full((75,), 0.75), (288, 270))
    both = torch.cat([other, pixels], 3)
    both[30:50, :, :, 270:] = 100
    mouth = track(tracker, both)
    assert (~mouth.valid).nonzero()[:, 0].tolist() == list(range(30, 50))
    assert miss(eyes_of(mouth)[mouth.valid] - 270, eyes[mouth.valid], eyes[mouth.valid]) < 0.15


@pytest.mark.parametrize("sigma", [5, 13])
def test_blurred_frames_are_either_invalid_or_on_the_mouth(tracker, speakers, sigma):
    for speaker, (pixels, eyes, mouths) in speakers.items():
        kernel = kornia.filters.get_gaussian_kernel1d(6 * sigma + 1, float(sigma))
        mouth = track(tracker, kornia.filters.filter2d_separable(pixels[:3].float(), kernel, kernel).round().byte())
        assert mouth.valid.all() or sigma == 13, speaker
        if mouth.valid.any():
            assert miss(centres_of(mouth)[mouth.valid], mouths[:3][mouth.valid], eyes[:1]) < 0.3, speaker


@pytest.mark.parametrize("cells", [(2, 2), (6, 8), (24, 30), (288, 360)])
def test_pictures_without_a_face_are_invalid(tracker, cells):
    noise = 255 * torch.rand(30, 3, *cells, generator=torch.Generator().manual_seed(0))
    assert not track(tracker, F.interpolate(noise, (288, 360), mode="bilinear").byte()).valid.any()


def test_grey_opening_frames_are_invalid(tracker, real_data):
    mouth = Mouth.cat(tracker.track(Recording(real_data / "grid" / "s1" / "lrarzn.mkv").frames()))
    with np.load(real_data / "grid" / "landmarks.npz") as landmarks:
        assert mouth.valid.tolist() == np.isfinite(landmarks["s1/lrarzn"][:, 0, 0]).tolist()
    assert not mouth.valid[0]
