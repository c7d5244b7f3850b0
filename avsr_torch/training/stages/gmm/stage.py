"""Takes a recogniser with Gaussian mixtures from a flat start to trained, and aligns the clips with it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import cast

from torch import nn

from avsr_torch.emissions import GaussianMixture
from avsr_torch.features.stream import Stream
from avsr_torch.recognition import Recognizer
from avsr_torch.training.alignment import Aligner
from avsr_torch.training.stages.context import Context
from avsr_torch.training.stages.gmm.flat_start import flat_start
from avsr_torch.training.stages.gmm.projections import fit_lda, fit_pca, fit_standardisation
from avsr_torch.training.stages.gmm.reestimation import reestimate

GUIDE = "guide"
"""The name of a stream that exists only while the mixtures are trained."""

_GUIDE_COMPONENTS = 20
_FRAMES_PER_GAUSSIAN, _MOST_MIXTURES = 40, 8


def train_gmm(context: Context) -> Context:
    """The first stream is trained from the text. The others start from its alignment, so that states correspond."""
    model, names = context.model, list(context.model.scorer.emissions)
    guided = prepare_features(context)
    first = next(iter(model.streams))
    flat_start(guided, first)
    _grow(guided, first, [first])
    guide = Aligner(model, {first: 1.0})
    for name, stream in model.streams.items():
        if stream.lda is not None:
            fit_lda(guided, name, lambda batch: guide(batch).likeliest(), [first])
            fit_standardisation(guided, name)
    if others := [name for name in names if name != first]:
        _grow(guided, first, others)
        without_guide(model)
        reestimate(context, "all streams together", context.train, names, context.settings.joint_iterations)
    aligning = list(model.streams) if context.settings.joint_alignment else list(model.streams)[:1]
    aligner, count = Aligner(model, dict.fromkeys(aligning, 1.0)), len(context.train)
    aligned = aligner.align([*context.train, *context.dev], context.corpus, context.runner)
    return replace(context, train=aligned[:count], dev=aligned[count:], maximum_likelihood=names)


def learn_held_out_clips(context: Context) -> None:
    """After the last stage, the models that can do so learn from the clips that were held out of the training set."""
    context.model.scorer.emissions.update(context.final_emissions)
    if context.dev_is_held_out and context.dev and context.maximum_likelihood:
        examples, passes = [*context.train, *context.dev], context.settings.iterations
        reestimate(replace(context, dev=()), "with the held-out clips", examples, context.maximum_likelihood, passes)


def prepare_features(context: Context) -> Context:
    """Teach the streams all that needs no alignment. The model's first stream can then be trained from the text."""
    guided = _with_guide(context)
    for name, stream in context.model.streams.items():
        fit_pca(guided, name)
        if stream.lda is None:
            fit_standardisation(guided, name)
    return guided


def without_guide(model: Recognizer) -> None:
    if GUIDE in model.streams:
        del cast(nn.ModuleDict, model.streams)[GUIDE], model.scorer.emissions[GUIDE]


def _with_guide(context: Context) -> Context:
    """LDA needs an alignment, so a stream that has it can't be trained first: a copy with deltas goes before it."""
    model = context.model
    name, stream = next(iter(model.streams.items()))
    if stream.lda is None:
        return context
    components = {measure: min(count, _GUIDE_COMPONENTS) for measure, count in stream.components.items()}
    width = 5 if stream.source.medium == "audio" else 3
    guide = Stream(stream.source, stream.mean_window, components, context=width, step=stream.step)
    model.streams = cast(Mapping[str, Stream], nn.ModuleDict({GUIDE: guide, **model.streams}))
    model.scorer.emissions[GUIDE] = GaussianMixture(model.words.num_columns, guide.dim)
    train = [replace(each, usable=each.usable | {GUIDE}) if name in each.usable else each for each in context.train]
    return replace(context, train=train, corpus=replace(context.corpus, streams=model.streams))


def _grow(context: Context, first: str, trained: Sequence[str]) -> None:
    """Re-estimation under the alignment of the stream `first`, with 1, 2, 4 and so on Gaussians a state."""
    emissions, most = context.model.scorer.emissions, context.settings.mixtures or _affordable_mixtures(context)
    for mixtures in [*(2**power for power in range((most - 1).bit_length())), most]:
        for name in trained:
            emissions[name] = emissions[name].split(mixtures)
        # Single Gaussians under an alignment that does not move are right after one pass.
        passes = 1 if mixtures == 1 and first not in trained else context.settings.iterations
        title = f"{', '.join(trained)}: {mixtures} Gaussian{'s' * (mixtures > 1)} a state"
        reestimate(context, title, context.train, trained, passes, {first: 1.0})


def _affordable_mixtures(context: Context) -> int:
    utterances = {example.utterance: example.words for example in context.train}
    examples_per_word = sum(map(len, utterances.values())) / len(context.model.words.vocabulary)
    frames_per_state = examples_per_word * context.settings.frames_per_state
    return min(2 ** max(int(frames_per_state / _FRAMES_PER_GAUSSIAN).bit_length() - 1, 0), _MOST_MIXTURES)
