"""Stream weights that a small network sets for each frame, from the streams' scores alone."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from avsr_torch.fusion.evidence import evidence
from avsr_torch.fusion.weighting import FrameWeightedProduct

_SPREAD = 8.0  # nats from a frame's best score down to its mean, once a stream's scores are in their common unit
_FLOOR = 30 * _SPREAD  # below the best score; a state that is ruled out counts as this far down
_CUES = 7  # the last is the agreement with the other streams
_FIRST_WEIGHT, _OTHER_WEIGHT = 3.0, 1.0  # before training, in the common unit
_KERNEL, _DILATIONS = 5, (1, 4, 12)
_MEMORY, _AHEAD = 200, 30  # frames that the running mean covers


class StreamGate(nn.Module):
    """A weighting: temporal convolutions over a few cues of how each stream's scores look, and how far they agree.

    The first stream's weight depends only on its own cues, so corrupting another stream can't lower it. Each other
    stream's depends on the first's cues too. No cue identifies a state, so a few clips can train the gate. It looks 64
    frames ahead.

    Args:
        silence: the number of columns at the end that are silence.
    """

    unit: Tensor
    centre: Tensor
    gain: Tensor

    def __init__(self, streams: Sequence[str], silence: int = 0, width: int = 16) -> None:
        super().__init__()
        self.streams, self.silence, self.width = tuple(streams), silence, width
        self.register_buffer("unit", torch.ones(len(streams)))
        self.register_buffer("centre", torch.zeros(len(streams), _CUES))
        self.register_buffer("gain", torch.ones(len(streams), _CUES))
        self.judges = nn.ModuleList(
            [
                _WeightNetwork(_CUES - 1, width, _FIRST_WEIGHT),
                *(_WeightNetwork(2 * _CUES + 1, width, _OTHER_WEIGHT) for _ in streams[1:]),
            ]
        )

    @torch.no_grad()
    def calibrate(self, scores: Mapping[str, Tensor], valid: Mapping[str, Tensor] | None = None) -> None:
        """Before training, learn the size of the streams' scores and cues from a batch of clean clips."""
        self.unit.fill_(1)
        for index, (values, mask) in enumerate(self._streams(scores, valid)):
            frames = values[mask[..., 0]].nan_to_num(neginf=torch.nan)
            spread = (values[mask[..., 0]].amax(1) - frames.nanmean(1)).nanmedian()
            self.unit[index] = torch.where(spread > 0, _SPREAD / spread, 1.0)
        cues, present = self._cues(scores, valid)
        count = present.sum((0, 1)).clamp(min=1)
        self.centre.copy_((cues * present).sum((0, 1)) / count)
        self.gain.copy_((((cues - self.centre) * present).square().sum((0, 1)) / count + 1e-3).rsqrt())

    def forward(self, scores: Mapping[str, Tensor], valid: Mapping[str, Tensor] | None = None) -> Tensor:
        """Weights `[B, T, streams]`, which need not add up to 1. An invalid stream's is 0."""
        cues, present = self._cues(scores, valid)
        # Squashing bounds the cues, so that corruption worse than any in training can't make the network extrapolate.
        cues = (((cues - self.centre) * self.gain).asinh() * present).to(self.unit.dtype)
        (first, *others), masks = cues.unbind(2), present.unbind(2)
        seen = [first[..., :-1], *(torch.cat([own, first, masks[0]], 2) for own in others)]
        weights = [judge(each, mask) for judge, each, mask in zip(self.judges, seen, masks, strict=True)]
        return torch.cat(weights, 2) * self.unit

    def _streams(self, scores: Mapping[str, Tensor], valid: Mapping[str, Tensor] | None) -> list[tuple[Tensor, Tensor]]:
        known, masks = evidence(self.streams, scores, valid)
        some = next(iter(known))
        absent = torch.zeros_like(known[some]), torch.zeros_like(masks[some])
        return [(known[name], masks[name]) if name in known else absent for name in self.streams]

    @torch.no_grad()
    def _cues(self, scores: Mapping[str, Tensor], valid: Mapping[str, Tensor] | None) -> tuple[Tensor, Tensor]:
        """Cues `[B, T, streams, _CUES]`, and where each stream has any, `[B, T, streams, 1]`."""
        own, posteriors, present = [], [], []
        for (values, mask), unit in zip(self._streams(scores, valid), self.unit, strict=True):
            best = values.amax(2, keepdim=True)
            present.append(mask & best.isfinite())
            best = best.nan_to_num(0, 0, 0)
            below = (values - best).mul_(unit).clamp_(min=-_FLOOR)
            chances = below.clamp(min=-30).exp_()
            total = chances.sum(2, keepdim=True)
            entropy = total.log() - (chances * below).sum(2, keepdim=True) / total
            silence = below[..., -self.silence :].amax(2, keepdim=True) if self.silence else torch.zeros_like(best)
            posteriors.append(chances.div_(total))
            before = nn.functional.pad(chances, (0, 0, 4, 0))[:, : chances.shape[1]]
            own.append(
                [best * unit, below.mean(2, keepdim=True), entropy, total.log(), silence, _overlap(chances, before)]
            )
        pooled = sum(chances * mask for chances, mask in zip(posteriors, present, strict=True))
        cues = [
            torch.cat([*each, _overlap(chances, pooled - chances * mask)], 2)
            for each, chances, mask in zip(own, posteriors, present, strict=True)
        ]
        return torch.stack(cues, 2), torch.stack(present, 2)


class AdaptiveFusion(FrameWeightedProduct):
    """The score rule that weights the streams by a `StreamGate`. Train it under any loss, after `calibrate`.

    >>> rule = AdaptiveFusion(["audio", "video"])
    >>> scores = {"audio": torch.randn(2, 50, 16), "video": torch.randn(2, 50, 16)}
    >>> rule.calibrate(scores)
    >>> rule(scores).shape, rule.weighting(scores).shape
    (torch.Size([2, 50, 16]), torch.Size([2, 50, 2]))
    """

    weighting: StreamGate

    def __init__(self, streams: Sequence[str], silence: int = 0, width: int = 16) -> None:
        super().__init__(StreamGate(streams, silence, width))
        self.silence, self.width = silence, width

    def calibrate(self, scores: Mapping[str, Tensor], valid: Mapping[str, Tensor] | None = None) -> None:
        self.weighting.calibrate(scores, valid)


class _WeightNetwork(nn.Module):
    """One stream's weight `[B, T, 1]` from cues `[B, T, inputs]`, and 0 where it is not `present`."""

    def __init__(self, inputs: int, width: int, prior: float) -> None:
        super().__init__()
        self.prior = prior
        self.entry = nn.Linear(inputs, width)
        self.layers = nn.ModuleList(nn.Conv1d(width, width, _KERNEL, padding="same", dilation=d) for d in _DILATIONS)
        self.head = nn.Sequential(nn.Linear(2 * width, width), nn.GELU(), nn.Linear(width, 1))

    def forward(self, cues: Tensor, present: Tensor) -> Tensor:
        # Zeros on invalid frames, padding among them, are what the convolutions assume past the ends.
        hidden = nn.functional.gelu(self.entry(cues)) * present
        for layer in self.layers:
            hidden = hidden + nn.functional.gelu(layer(hidden.mT).mT) * present
        lately = _running_sum(hidden) / _running_sum(present).clamp(min=1)
        return self.head(torch.cat([hidden, lately.to(hidden.dtype)], 2)).sigmoid() * (2 * self.prior) * present


def _overlap(first: Tensor, second: Tensor) -> Tensor:
    """How much likelier than by chance two posteriors pick the same state, as a logarithm with a floor."""
    return ((first * second).sum(2, keepdim=True) * first.shape[2]).clamp(min=0).add(0.01).log()


def _running_sum(values: Tensor) -> Tensor:
    sums = nn.functional.pad(values, (0, 0, _MEMORY + 1, _AHEAD)).cumsum(1, dtype=torch.float64)
    return sums[:, _MEMORY + 1 + _AHEAD :] - sums[:, : values.shape[1]]
