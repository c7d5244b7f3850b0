"""Finds where an audio feature's frames lie in time, and resamples them to the common clock."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from avsr_torch.features.checks import broken, check_module, check_sample_rate, checked_frames, trial
from avsr_torch.features.protocols import AudioFeature
from avsr_torch.features.signal import FRAME_RATE, Signal, clock, interpolate

_PROBE = 2  # seconds; the frames of this much sound, and of twice as much, are counted
_SHORTEST = 0.25  # seconds, besides the margin, that shorter sound is padded to: a convolution fails on too little
_SANE = 1e3  # times full scale; features that overflow on louder sound are the file's fault


class Framing(NamedTuple):
    """A feature gives about `(seconds - margin) * frame_rate` frames, and half of the margin lies at each end.

    The margin is positive for unpadded convolutions, and negative for a centred STFT.
    """

    frame_rate: float
    margin: float  # seconds

    @classmethod
    def of(cls, feature: AudioFeature) -> "Framing":
        """Check `feature`, and count its frames on two lengths of noise."""
        check_module(feature, "an audio feature", "rate", "dim")
        check_sample_rate(feature)
        noise = torch.randn(2 * _PROBE * feature.rate, generator=torch.Generator().manual_seed(0), device="cpu") / 10
        with trial(feature, "take mono sound of shape [samples]") as device:
            results = [feature(sound.to(device)) for sound in (noise[: len(noise) // 2], noise)]
        short, long = (len(checked_frames(feature, values, feature.dim)) for values in results)
        if not 0 < short < long:
            found = f"{short} for {_PROBE} s and {long} for {2 * _PROBE} s"
            raise broken(feature, f"must give frames in proportion to the sound's length, got {found}")
        frame_rate = (long - short) / _PROBE
        return cls(frame_rate, _PROBE - short / frame_rate)

    def on_clock(self, feature: AudioFeature, sound: Tensor) -> Tensor:
        """The features `[T, dim]` of sound `[N]`, with a row for each frame of the common clock that it reaches."""
        hop, is_clock = feature.rate // FRAME_RATE, self == (FRAME_RATE, 0)
        frames = -(-len(sound) // hop)
        shortest = hop if is_clock else round((max(self.margin, 0) + _SHORTEST + 1 / self.frame_rate) * feature.rate)
        if len(sound) < shortest:
            sound = nn.functional.pad(sound[None], (0, shortest - len(sound)), "replicate")[0]
        values = checked_frames(feature, feature(sound), feature.dim)
        if not values.isfinite().all() and sound.abs().max() < _SANE:
            raise broken(feature, "must give finite numbers, for digital silence too: add a floor before a logarithm")
        if is_clock and len(values) == frames:
            return values
        rate = self._fitted_rate(feature, len(values), len(sound) / feature.rate)
        signal = Signal.at_rate(values, rate, start=self.margin / 2)
        signal = Signal(*(each[signal.valid] for each in signal))
        return interpolate(signal, clock(frames, values.device).clamp(signal.times[0], signal.times[-1])).values

    def _fitted_rate(self, feature: AudioFeature, count: int, seconds: float) -> float:
        """The frame rate nearest to the counted one that ends `count` frames within one frame of the sound's end.

        Counting is only exact to one frame in `_PROBE` seconds, which would add up over a long recording.
        """
        span = seconds - self.margin
        if not count or abs(count - span * self.frame_rate) > 3 + seconds / _PROBE:
            found = f"{count} for {seconds:.2f} s"
            raise broken(feature, f"must keep to its {self.frame_rate:g} frames a second at every length, got {found}")
        return min(max(self.frame_rate, (count - 1) / span), (count + 1) / span)
