"""The stage that adds a second model of the sound, which has heard noise, echo and long pauses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from avsr_torch.data.corpora import Utterance
from avsr_torch.emissions import GaussianMixture
from avsr_torch.emissions.aligned import aligned_statistics
from avsr_torch.emissions.tied import own_states, tied, ties_of, untied
from avsr_torch.errors import InputError
from avsr_torch.fusion import SingleStream
from avsr_torch.language import WordModels
from avsr_torch.recognition.fusion import Fusion
from avsr_torch.recognition.robust import BACKGROUNDS, RobustMixture
from avsr_torch.training.data.batches import Batches
from avsr_torch.training.data.copies import AugmentedExample, extracted, noisy_copies
from avsr_torch.training.data.examples import Example
from avsr_torch.training.running.passes import Statistics
from avsr_torch.training.stages.context import Context

_MOST_COPIES_OF_A_CLIP = 20
# With so few examples of a word, more Gaussians and harsher copies would make its model accept other words too.
_SCARCE, _SCARCE_MIXTURES = 8, 2
_PASSES = 2  # after each split
_BACKGROUND_FLOOR, _BACKGROUND_STEP = 1e-3, 4


@dataclass
class NoiseStage:
    """Each state gets Gaussians for the clips as they are, and others for damaged copies, under the clips' alignment.

    A speaker-adaptive stream gets none, since adaptation serves it instead. See `conf/stages/noise.yaml`.
    """

    copies: int
    snr: Sequence[float]
    mixtures: int
    share: float
    prior_count: float

    def __post_init__(self) -> None:
        whole = all(type(count) is int and count > 0 for count in (self.copies, self.mixtures))
        if not (whole and 0 < self.share < 1 and self.prior_count >= 0):
            raise InputError(
                "stages.noise needs copies and mixtures from 1 up, a share between 0 and 1 and a prior_count of 0 "
                f"or more, got {self}"
            )

    def fusions(self, streams: Sequence[str]) -> Sequence[str]:
        return [f"robust_{name}" for name in streams]

    def __call__(self, context: Context) -> Context:
        model = context.model
        for name in context.scored_streams:
            clean = untied(model.scorer.emissions[name])
            is_sound = model.streams[name].source.medium == "audio"
            if is_sound and isinstance(clean, GaussianMixture) and name not in model.scorer.adapted:
                context = self._add(context, name, clean.mixtures)
        return context

    def _add(self, context: Context, name: str, clean_mixtures: int) -> Context:
        model, (robust,) = context.model, self.fusions([name])
        held = context.dev if context.dev_is_held_out and isinstance(model.words, WordModels) else []
        examples = [example for example in [*context.train, *held] if name in example.usable]
        said = {example.utterance: len(example.words) for example in examples}
        scarce = isinstance(model.words, WordModels) and sum(said.values()) <= _SCARCE * len(model.words.vocabulary)
        copies = self._copies(context, examples, scarce)
        unheard = [{example.utterance for example in held}, *([set()] if held else [])]
        mixtures = clean_mixtures, min(self.mixtures, _SCARCE_MIXTURES) if scarce else self.mixtures
        learners = _train(context, name, copies, unheard, mixtures, self.prior_count)
        first, *others = (
            tied(each.joined(self.share, scarce), ties_of(model.scorer.emissions[name])) for each in learners
        )
        model.add_emissions(robust, first, name)
        model.add_fusion(robust, Fusion(SingleStream(robust)))
        final = {robust: others[0]} if held else {}
        return replace(
            context,
            best_emissions={**context.best_emissions, name: robust},
            final_emissions={**context.final_emissions, **final},
        )

    def _copies(self, context: Context, examples: Sequence[Example], gentle: bool) -> list[AugmentedExample]:
        """The `examples` themselves, then the damaged ones."""
        words, originals = context.model.words, {each.utterance: each for each in reversed(examples)}
        count = min(max(round(self.copies / len(originals)), 1), _MOST_COPIES_OF_A_CLIP)
        spoken = [int((each.alignment < words.num_columns - words.silence_states).sum()) for each in originals.values()]
        pauses = words.silence_states > 0
        made = noisy_copies(list(originals.values()), spoken, count, self.snr, pauses, gentle, context.seed)
        originals_first = [AugmentedExample(example, "original") for example in examples]
        return [*originals_first, *extracted(made, context.corpus, "adding noise and echo")]


class _Frames(NamedTuple):
    """The valid frames of a batch of copies."""

    features: Tensor  # [N, D]
    states: Tensor  # [N]
    damaged: Tensor  # [N]
    heard: Tensor  # [N, learners]


class _Learner(nn.Module):
    """The parts of a `RobustMixture`, while they learn."""

    def __init__(self, states: int, dim: int, silence: int) -> None:
        super().__init__()
        self.states, self.dim, self.silence = states, dim, silence
        self.clean, self.noisy = GaussianMixture(states, dim), GaussianMixture(states, dim)
        self.background = GaussianMixture(1, dim, covariance="full")

    def moments(self, frames: _Frames, heard: Tensor) -> Statistics:
        features, states, damaged = frames.features[heard], frames.states[heard], frames.damaged[heard]
        pauses = features[states >= self.states - self.silence][::_BACKGROUND_STEP]
        return {
            "clean": aligned_statistics(self.clean, features[~damaged], states[~damaged]),
            "noisy": aligned_statistics(self.noisy, features[damaged], states[damaged]),
            "background": aligned_statistics(self.background, pauses, states.new_zeros(len(pauses))),
        }

    def update(self, total: Statistics, variance_floor: float, prior_count: float) -> None:
        self.clean.update(total["clean"], variance_floor, prior_count)
        self.noisy.update(total["noisy"], variance_floor, prior_count)
        self.background.update(total["background"], _BACKGROUND_FLOOR, prior_count)

    def grow(self, size: int, clean: int, noisy: int) -> None:
        self.clean, self.noisy = self.clean.split(min(size, clean)), self.noisy.split(min(size, noisy))
        self.background = self.background.split(min(size, BACKGROUNDS))

    @torch.no_grad()
    def joined(self, share: float, background: bool) -> RobustMixture:
        clean, noisy = self.clean, self.noisy
        both = RobustMixture(self.states, self.dim, clean.mixtures + noisy.mixtures, self.silence * background)
        both.background = self.background
        both.assign(
            torch.cat([clean.means, noisy.means], 1),
            torch.cat([clean.covariances, noisy.covariances], 1),
            torch.cat([clean.weights * (1 - share), noisy.weights * share], 1),
        )
        return both


def _train(
    context: Context,
    name: str,
    copies: Sequence[AugmentedExample],
    unheard: Sequence[set[Utterance]],
    mixtures: tuple[int, int],
    prior_count: float,
) -> list[_Learner]:
    """A learner for each set of `unheard` clips. They share each pass over the copies."""
    clean, runner = untied(context.model.scorer.emissions[name]), context.runner
    learners = [_Learner(clean.num_states, clean.dim, context.model.words.silence_states) for _ in unheard]
    batches, modules = _frames(context, name, copies, unheard), nn.ModuleList(learners)

    def collect(frames: _Frames) -> Statistics:
        return {number: each.moments(frames, frames.heard[:, number]) for number, each in enumerate(learners)}

    def update(total: Statistics) -> None:
        for number, learner in enumerate(learners):
            learner.update(total[number], context.settings.variance_floor, prior_count)

    for size in (2**power for power in range(math.ceil(math.log2(max(*mixtures, BACKGROUNDS))) + 1)):
        for learner in learners:
            learner.grow(size, *mixtures)
        title = f"{name} in noise: {size} Gaussian{'s' * (size > 1)} a state"
        runner.run(title, modules, batches, collect, update, _PASSES if size > 1 else 1)
    return learners


def _frames(
    context: Context, name: str, copies: Sequence[AugmentedExample], unheard: Sequence[set[Utterance]]
) -> Batches:
    words, batches = context.model.words, context.corpus.batches([copy.example for copy in copies], [name])
    speech = words.num_columns - words.silence_states

    def load(chosen: Sequence[int]) -> _Frames:
        batch = batches.load(chosen)
        features, valid = batch.observations.features[name], batch.observations.valid[name]
        labels = torch.empty(valid.shape, dtype=torch.long)
        for row, number in zip(labels, chosen, strict=True):
            copy = copies[number]
            # Each copy's pauses go to one state of silence, so that the states come to know different noises.
            row.fill_(speech + number % words.silence_states if words.silence_states else -1)
            if copy.kind != "empty":
                own = copy.example.alignment[: len(row) - copy.lead]
                place = row[copy.lead : copy.lead + len(own)]
                place.copy_(own if copy.kind == "original" else torch.where(own < speech, own, place))
        rows, times = (valid & (labels >= 0)).nonzero().T
        damaged = torch.tensor([copies[number].kind != "original" for number in chosen])
        heard = torch.tensor([[example.utterance not in each for each in unheard] for example in batch.examples])
        states = own_states(context.model.scorer.emissions[name], labels[rows, times])
        return _Frames(features[rows, times], states, damaged[rows], heard[rows])

    return Batches(batches.groups, load)
