"""Gives the words their first shape, from one stream and the text alone."""

from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor

from avsr_torch.emissions import GaussianMixture
from avsr_torch.language import WordModels
from avsr_torch.training.alignment import Aligner
from avsr_torch.training.data.batches import Batches
from avsr_torch.training.data.examples import Batch, Example
from avsr_torch.training.data.selection import short_clips
from avsr_torch.training.modules.em import EMModule
from avsr_torch.training.running.passes import Statistics
from avsr_torch.training.stages.context import Context
from avsr_torch.training.stages.gmm.reestimation import fit_em
from avsr_torch.training.stages.gmm.settings import MOST_STATES
from avsr_torch.training.stages.gmm.speech import near_speech

_EDGE_FRAMES, _TIED_PASSES = 5, 2
_POOLED = 1e12  # a prior count that gives every state the pooled variance
_FEWEST_STATES = 3


def flat_start(context: Context, name: str) -> None:
    """Learn silence, then the words from equal states, then how many states each word needs.

    This is Baum-Welch whatever the method, since a best path says nothing while all states are alike. The states
    share one variance, so that none can grow broad enough to swallow its neighbours.
    """
    model, settings = context.model, context.settings
    examples = short_clips([each for each in context.train if name in each.usable])
    batches = context.corpus.batches(examples, [name])
    module = EMModule(model, [name], variance_floor=settings.variance_floor, prior_count=_POOLED)
    if settings.silence_states:
        if model.streams[name].source.medium == "audio":
            batches = near_speech(batches, examples, name)
        _learn_silence(context, name, batches, module)
    fit_em(context, f"{name}: flat start", module, batches, settings.flat_start_iterations)
    if settings.states is None and isinstance(model.words, WordModels):
        _fit_states_to_durations(context, model.words, name, batches, examples)


def mean_durations(words: WordModels, visits: Tensor, examples: Sequence[Example]) -> dict[str, float]:
    """Each word's frames, from the expected `visits` [P] of `examples` to each column."""
    spoken = Counter(word for example in examples for word in example.words)
    by_word = zip(words.vocabulary, visits.split(words.sizes), strict=False)
    return {word: float(frames.sum()) / max(spoken[word], 1) for word, frames in by_word}


def _learn_silence(context: Context, name: str, batches: Batches, em: EMModule) -> None:
    """One Gaussian for silence and one for all speech, starting from the clips' first and last frames.

    Without this, the first and last words of each sentence learn to cover the silence around it.
    """
    model = context.model
    gaussians, silence = model.scorer.emissions[name], model.words.silence_states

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
        gaussians.update(tied, context.settings.variance_floor, _POOLED)

    context.runner.run(f"{name}: the clips' edges", model, batches, edges, update_tied)
    context.runner.run(f"{name}: speech or silence", model, batches, em.collect, update_tied, _TIED_PASSES)


def _fit_states_to_durations(
    context: Context, old: WordModels, name: str, batches: Batches, examples: Sequence[Example]
) -> None:
    """Give each word states in proportion to its mean duration, each a copy of the nearest that it had."""
    model, aligner = context.model, Aligner(context.model, {name: 1.0})

    def collect(batch: Batch) -> Statistics:
        return {"visits": aligner(batch).visits(old.num_columns)}

    visits = context.runner.total("word durations", model, batches, collect)["visits"]
    states = {
        word: min(max(round(frames / context.settings.frames_per_state), _FEWEST_STATES), MOST_STATES)
        for word, frames in mean_durations(old, visits, examples).items()
    }
    model.words = WordModels(states, old.silence_states, old.skips)
    nearest = []
    for first, frames, size in zip(old.first_columns, visits.split(old.sizes), model.words.sizes, strict=True):
        ends = (frames + 1e-9).cumsum(0)
        nearest.append(first + torch.searchsorted(ends, (torch.arange(size) + 0.5) / size * ends[-1]))
    copied = torch.cat(nearest)
    copied[len(copied) - old.silence_states :] = torch.arange(old.num_columns - old.silence_states, old.num_columns)
    for key, before in list(model.scorer.emissions.items()):
        after = model.scorer.emissions[key] = GaussianMixture(len(copied), before.dim)
        after.assign(before.means[copied], before.covariances[copied])
