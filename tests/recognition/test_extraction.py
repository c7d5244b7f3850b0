import pytest
import torch

from avsr_torch.data.cache import FeatureCache
from avsr_torch.data.corpora import read_manifest
from avsr_torch.data.media import Recording
from avsr_torch.errors import InputError
from avsr_torch.features.audio import MFCC, SoundSource
from avsr_torch.recognition.extraction import CachedSource


def test_a_clip_whose_features_overflow_is_named_and_not_cached(synthetic, tmp_path, monkeypatch):
    monkeypatch.setattr(Recording, "sound", lambda *_: 1e30 * torch.arange(8000.0).sin())
    clip = read_manifest(synthetic.test)[0].clip
    with pytest.raises(InputError, match=f"{clip.path.name}: is damaged: its audio features are not finite"):
        CachedSource(SoundSource({"mfcc": MFCC()}), FeatureCache(tmp_path))(clip)
    assert not list(tmp_path.iterdir())
