import pytest
import torch

from avsr_torch import Recognizer
from avsr_torch.data.corpora import read_manifest
from avsr_torch.data.media import Recording, write_media
from avsr_torch.features.audio.pauses import inside_pauses


def noise(*stretches):
    """Frames of 10 ms, from (frames, amplitude) pairs."""
    amplitudes = torch.cat([torch.full((frames, 1), float(amplitude)) for frames, amplitude in stretches])
    return amplitudes * torch.randn(len(amplitudes), 80, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(("gain", "offset"), [(1, 0), (0.001, 0), (0.1, 0.5)])
def test_a_long_pause_keeps_only_its_edges_beside_the_speech(gain, offset):
    sound = noise((5, 0), (295, 0.01), (100, 1), (400, 0.01), (100, 1), (150, 0.01))
    found = inside_pauses(gain * sound + offset).nonzero()[:, 0].tolist()
    assert found == [*range(230), *range(470, 730)]


def test_room_tone_is_a_pause_before_anything_louder_has_been_heard():
    assert inside_pauses(noise((400, 0.01))).all()
    assert inside_pauses(noise((4000, 0.01), (100, 1))).nonzero()[:, 0].tolist() == [*range(3930)]


def test_a_vowel_under_louder_hiss_is_no_pause():
    sound = noise((500, 1))
    sound[240:270] += 1.6 * torch.sin(torch.arange(30 * 80) * 2 * torch.pi * 300 / 8000).view(30, 80)
    assert not inside_pauses(sound).any()


def test_speech_is_no_pause_in_loud_noise_nor_beside_a_bang():
    assert not inside_pauses(noise((300, 1), (100, 1.5), (300, 1))).any()
    assert not inside_pauses(noise((5, 100), *[(10, 1), (20, 0.1)] * 20)).any()


def test_room_tone_before_and_after_a_sentence_does_not_change_its_words(synthetic, synthetic_run, tmp_path):
    model, tone = Recognizer.load(synthetic_run / "model"), noise((1600, 0.001)).flatten()
    for said in read_manifest(synthetic.test)[:4]:
        write_media(tmp_path / "late.wav", sound=torch.cat([tone, Recording(said.clip).sound(16000), tone]))
        transcript = model.transcribe(tmp_path / "late.wav", "audio")
        assert transcript.text == said.text
        assert 8 < transcript.words[0].start < transcript.words[-1].end < 10
