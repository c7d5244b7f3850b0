import jiwer
import pytest
import torch

from avsr_torch import Recognizer
from avsr_torch.augment import Babble, ColouredNoise
from avsr_torch.data.cache import FeatureCache
from avsr_torch.data.corpora import read_manifest
from avsr_torch.data.corruption import Blur, Freeze, WhiteNoise
from avsr_torch.data.media import Clip, Recording, write_media
from avsr_torch.data.synthetic import write_corpus
from avsr_torch.evaluation.experiments.batch_recognizer import BatchRecognizer
from avsr_torch.training.data.copies import augmented_copies
from avsr_torch.training.data.examples import Example
from avsr_torch.training.running.runner import Runner


@pytest.fixture(scope="module")
def error_rates(synthetic_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("weighting")
    model, test = Recognizer.load(synthetic_run / "model"), read_manifest(write_corpus(folder, 1, 1, 1, 80)[2])

    def rates(*corruptions):
        clips = BatchRecognizer(model, model.fusions, Runner(folder), FeatureCache(folder), workers=0)
        found = clips.recognise("testing", clips.read(test, [corruptions])[0], dict(model.fusions))
        return {name: jiwer.wer(*([each.text for each in own] for own in (test, found[name]))) for name in found}

    return rates


def test_adaptive_fusion_is_the_default(synthetic_run):
    assert Recognizer.load(synthetic_run / "model").default_fusion == "adaptive"


@pytest.mark.parametrize("corruptions", [(), (WhiteNoise(-10),), (Blur(6),), (Freeze(),)])
def test_eight_held_out_clips_teach_it_to_keep_up_with_the_better_stream(error_rates, corruptions):
    rates = error_rates(*corruptions)
    assert max(rates["adaptive"], rates["async_adaptive"]) <= min(rates["audio"], rates["video"]) + 0.02


def test_the_model_that_has_heard_noise_does_better_in_it(error_rates):
    rates = error_rates(WhiteNoise(-5))
    assert rates["robust_audio"] < rates["audio"] / 2


def test_simulated_noise_has_the_snr_that_it_is_given(synthetic):
    first, *others = (each.clip for each in read_manifest(synthetic.dev)[:3])
    sound = Recording(first).sound(16000)
    for noise in (ColouredNoise(6, wander=3), Babble(others, 6)):
        added = noise(sound, 16000, torch.Generator().manual_seed(0)) - sound
        assert float(20 * (sound.norm() / added.norm()).log10()) == pytest.approx(6, abs=0.01)


def test_copies_damage_either_stream_or_neither(synthetic):
    examples = [Example(each) for each in read_manifest(synthetic.dev)]
    copies = augmented_copies(examples, 80, {"audio", "video"}, seed=0)
    assert {frozenset(each.stream for each in copy.corruptions) for copy in copies} >= {
        frozenset(each) for each in ([], ["audio"], ["video"])
    }
    assert [copy.utterance for copy in copies] == [each.utterance for each in examples for _ in range(10)]


def test_babble_from_a_clip_that_is_mostly_digital_silence_stays_finite(tmp_path):
    sound = torch.rand(800, generator=torch.Generator().manual_seed(0)) - 0.5
    write_media(tmp_path / "voice.wav", sound=torch.cat([sound, torch.zeros(40_000)]), rate=8000)
    babble = Babble([Clip(tmp_path / "voice.wav")], 0)
    assert all(babble(sound, 8000, torch.Generator().manual_seed(seed)).isfinite().all() for seed in range(4))
