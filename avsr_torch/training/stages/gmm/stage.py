"""The stages that take a recogniser with Gaussian mixtures from a flat start to trained."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import torch
from torch import nn

from avsr_torch.data.media import Clip
from avsr_torch.emissions import GaussianMixture
from avsr_torch.errors import InputError
from avsr_torch.features.stream import Stream
from avsr_torch.language import WordModels
from avsr_torch.recognition import Recognizer
from avsr_torch.training.data.corpus import Batch, Corpus, Example
from avsr_torch.training.data.selection import short_clips
from avsr_torch.training.modules.em import Aligner, Reestimation
from avsr_torch.training.running.runner import Batches, Runner, Statistics
from avsr_torch.training.stages.gmm.projections import StreamStages
from avsr_torch.training.stages.gmm.speech import near_speech, speech_spans

_GUIDE, _GUIDE_COMPONENTS = "guide", 20
_EDGE_FRAMES, _TIED_PASSES = 5, 2
_POOLED = 1e12  # a prior count that gives every state the pooled variance
_FIRST_STATES = 6  # of each word, until its duration is known
_FEWEST_STATES, _MOST_STATES = 3, 32
_FRAMES_PER_GAUSSIAN, _MOST_MIXTURES = 40, 8


@dataclass(frozen=True)
class GmmSettings:
    """See `conf/model/gmm.yaml`."""

    states: int | None
    frames_per_state: float
    silence_states: int
    skips: bool
    mixtures: int | None
    method: str
    flat_start_iterations: int
    iterations: int
    joint_iterations: int
    variance_floor: float
    prior_count: float
    concatenate: bool

    def __post_init__(self) -> None:
        if self.method not in ("baum_welch", "viterbi"):
            raise InputError(f"model.method must be baum_welch or viterbi, got {self.method!r}")
        counts = {"states": 1, "mixtures": 1, "flat_start_iterations": 1, "iterations": 1}
        for name, least in (counts | {"silence_states": 0, "joint_iterations": 0}).items():
            value = getattr(self, name)
            if not (type(value) is int and value >= least) and not (value is None and name in ("states", "mixtures")):
                raise InputError(f"model.{name} must be a whole number from {least} up, got {value!r}")
        for name in ("frames_per_state", "variance_floor"):
            if not getattr(self, name) > 0:
                raise InputError(f"model.{name} must be above 0, got {getattr(self, name)!r}")
        if not self.prior_count >= 0:
            raise InputError(f"model.prior_count must be 0 or more, got {self.prior_count!r}")

    def first_words(self, vocabulary: Sequence[str]) -> WordModels:
        return WordModels(dict.fromkeys(vocabulary, self.states or _FIRST_STATES), self.silence_states, self.skips)


def add_guide(model: Recognizer, examples: Sequence[Example]) -> list[Example]:
    """LDA needs an alignment, so a stream that has it can't be trained first: a copy with deltas goes before it."""
    name, stream = next(iter(model.streams.items()))
    if stream.lda is None:
        return list(examples)
    components = {measure: min(count, _GUIDE_COMPONENTS) for measure, count in stream.components.items()}
    guide = Stream(stream.source, stream.mean_window, components, context=3, step=stream.step)
    model.streams = cast(Mapping[str, Stream], nn.ModuleDict({_GUIDE: guide, **model.streams}))
    model.scorer.emissions[_GUIDE] = GaussianMixture(model.words.num_columns, guide.dim)
    return [replace(each, usable=each.usable | {_GUIDE}) if name in each.usable else each for each in examples]


class GmmStages:
    """The first stream is trained from the text. The others start from its alignment, so that states correspond."""

    def __init__(
        self, model: Recognizer, settings: GmmSettings, corpus: Corpus, examples: Sequence[Example], runner: Runner
    ) -> None:
        self.model, self.settings, self.corpus, self.examples, self.runner = model, settings, corpus, examples, runner
        self.first = next(iter(model.streams))
        self._short = short_clips([each for each in examples if self.first in each.usable])
        self._spans: dict[Clip, tuple[int, int]] = {}

    def stages(self) -> list[Callable[[], None]]:
        """Each is one fit with fixed parameter shapes, and needs nothing of the earlier ones but the model."""
        model, settings, first = self.model, self.settings, self.first
        streams = {name: StreamStages(model, name, self.corpus, self.examples, self.runner) for name in model.streams}
        guide = {first: 1.0}
        stages: list[Callable[[], None]] = [each.pca for each in streams.values() if each.stream.pca]
        stages += [each.standardise for each in streams.values() if each.stream.lda is None]
        if settings.silence_states:
            stages.append(self.find_silence)
        stages.append(self.flat_start)
        if settings.states is None:
            stages.append(self.fit_states_to_durations)
        stages += self._growing(guide, [first])
        for each in streams.values():
            if each.stream.lda is not None:
                stages += [partial(each.lda, Aligner(model, guide), [first]), each.standardise]
        if others := [name for name in model.scorer.emissions if name != first]:
            stages += self._growing(guide, others)
            if first == _GUIDE:
                stages.append(self.drop_guide)
            kept = [name for name in model.scorer.emissions if name != _GUIDE]
            stages.append(partial(self.reestimate_jointly, "all streams together", settings.joint_iterations, kept))
        return stages

    def find_silence(self) -> None:
        """Learn one Gaussian for silence and one for all speech, starting from the clips' first and last frames.

        Without this, the first and last words of each sentence learn to cover the silence around it.
        """
        model, name = self.model, self.first
        gaussians, silence = self._gaussians(name), model.words.silence_states
        em = Reestimation(Aligner(model, {name: 1.0}), [name], self.settings.variance_floor, self.settings.prior_count)
        if model.streams[name].source.medium == "audio":
            self._spans = speech_spans(self._short, self.runner)
        batches = self._first_batches()

        def edges(batch: Batch) -> Statistics:
            features, valid = model.scorer.inputs(batch.observations, name)
            rank = valid.cumsum(1)
            edge = (rank <= _EDGE_FRAMES) | (rank > rank[:, -1:] - _EDGE_FRAMES)
            occupancy = torch.stack([~edge, edge], 2) & valid[..., None]
            columns = rank.new_tensor([0, gaussians.num_states - 1]).expand(len(rank), 2)
            return {"emissions": {name: gaussians.statistics(features, occupancy.float(), columns)}}

        def update_tied(total: Statistics) -> None:
            tied = {
                key: torch.cat([part.mean(0).expand_as(part) for part in (sums[:-silence], sums[-silence:])])
                for key, sums in total["emissions"][name].items()
            }
            gaussians.update(tied, self.settings.variance_floor, _POOLED)

        self.runner.run(f"{name}: the clips' edges", model, batches, edges, update_tied)
        self.runner.run(f"{name}: speech or silence", model, batches, em.collect, update_tied, _TIED_PASSES)

    def flat_start(self) -> None:
        """Baum-Welch whatever the method, since a best path says nothing while all states are alike.

        The states share one variance, so that none can grow broad enough to swallow its neighbours.
        """
        aligner, passes = Aligner(self.model, {self.first: 1.0}), self.settings.flat_start_iterations
        self._reestimate(f"{self.first}: flat start", aligner, self._first_batches(), [self.first], passes, _POOLED)

    def reestimate(
        self, title: str, guide: Mapping[str, float], trained: Sequence[str], passes: int, mixtures: int = 1
    ) -> None:
        for name in trained:
            if self._gaussians(name).mixtures < mixtures:
                self.model.scorer.emissions[name] = self._gaussians(name).split(mixtures)
        aligner = Aligner(self.model, guide, self.settings.method == "viterbi")
        batches = self.corpus.batches(self.examples, self.model.scorer.parts([*guide, *trained]))
        self._reestimate(title, aligner, batches, trained, passes, self.settings.prior_count)

    def _first_batches(self) -> Batches:
        """For the passes before the words have their shape."""
        return near_speech(self.corpus.batches(self._short, [self.first]), self.first, self._spans)

    def _reestimate(
        self, title: str, aligner: Aligner, batches: Batches, trained: Sequence[str], passes: int, prior_count: float
    ) -> None:
        model, settings = self.model, self.settings
        em = Reestimation(aligner, trained, settings.variance_floor, prior_count)
        frames = sum(example.length for group in batches.groups for example in group)

        def update(total: Statistics) -> None:
            em.update(total)
            self.runner.log(title, {"log_likelihood": float(total["log_likelihood"]) / frames})

        self.runner.run(title, model, batches, em.collect, update, passes)

    def reestimate_jointly(self, title: str, passes: int, trained: Sequence[str]) -> None:
        if passes:
            self.reestimate(title, {name: 1.0 for name in self.model.streams if name in trained}, trained, passes)

    def drop_guide(self) -> None:
        del cast(nn.ModuleDict, self.model.streams)[_GUIDE], self.model.scorer.emissions[_GUIDE]

    def fit_states_to_durations(self) -> None:
        """Give each word states in proportion to its mean duration, each a copy of the nearest that it had."""
        model, old = self.model, self.model.words
        aligner = Aligner(model, {self.first: 1.0})

        def collect(batch: Batch) -> Statistics:
            occupancy, columns, _, _ = aligner(batch)
            frames = occupancy.sum(1, dtype=torch.float64)
            return {"frames": frames.new_zeros(old.num_columns).index_add_(0, columns.flatten(), frames.flatten())}

        total = self.runner.total("word durations", model, self._first_batches(), collect)
        spoken = Counter(word for example in self._short for word in example.words)
        visits = total["frames"].cpu().split(old.sizes)
        states = {
            word: round(float(frames.sum()) / max(spoken[word], 1) / self.settings.frames_per_state)
            for word, frames in zip(old.vocabulary, visits, strict=False)
        }
        states = {word: min(max(count, _FEWEST_STATES), _MOST_STATES) for word, count in states.items()}
        model.words = WordModels(states, old.silence_states, old.skips)
        nearest = []
        for first, frames, size in zip(old.first_columns, visits, model.words.sizes, strict=True):
            ends = (frames + 1e-9).cumsum(0)
            nearest.append(first + torch.searchsorted(ends, (torch.arange(size) + 0.5) / size * ends[-1]))
        copied = torch.cat(nearest)
        copied[len(copied) - old.silence_states :] = torch.arange(old.num_columns - old.silence_states, old.num_columns)
        for name in model.scorer.emissions:
            before = self._gaussians(name)
            after = model.scorer.emissions[name] = GaussianMixture(len(copied), before.dim)
            after.assign(before.means[copied], before.covariances[copied])

    def _growing(self, guide: Mapping[str, float], trained: Sequence[str]) -> list[Callable[[], None]]:
        """Re-estimation with 1, 2, 4 and so on Gaussians a state."""
        most = self.settings.mixtures or self._affordable_mixtures()
        return [
            partial(
                self.reestimate,
                f"{', '.join(trained)}: {mixtures} Gaussian{'s' * (mixtures > 1)} a state",
                guide,
                trained,
                # Single Gaussians under an alignment that does not move are right after one pass.
                1 if mixtures == 1 and self.first not in trained else self.settings.iterations,
                mixtures,
            )
            for mixtures in [*(2**power for power in range((most - 1).bit_length())), most]
        ]

    def _affordable_mixtures(self) -> int:
        utterances = {example.utterance: example.words for example in self.examples}
        examples_per_word = sum(map(len, utterances.values())) / len(self.model.words.vocabulary)
        frames_per_state = examples_per_word * self.settings.frames_per_state
        return min(2 ** max(int(frames_per_state / _FRAMES_PER_GAUSSIAN).bit_length() - 1, 0), _MOST_MIXTURES)

    def _gaussians(self, name: str) -> GaussianMixture:
        return self.model.scorer.emissions[name]
