"""Takes sub-word models from a flat start to trained. Each model aligns the clips for the next, which is finer."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import accumulate, takewhile

from avsr_torch.emissions.tied import tied
from avsr_torch.features.signal import FRAME_RATE
from avsr_torch.language.subwords.tying import Tying
from avsr_torch.training.data.examples import Example
from avsr_torch.training.speakers import with_transforms
from avsr_torch.training.stages.context import Context
from avsr_torch.training.stages.gmm.flat_start import flat_start
from avsr_torch.training.stages.gmm.reestimation import reestimate
from avsr_torch.training.stages.gmm.stage import prepare_features, without_guide
from avsr_torch.training.stages.subwords.passes import Input, Passes
from avsr_torch.training.stages.subwords.settings import affordable_mixtures

log = logging.getLogger(__name__)

_START_FRAMES = 20 * 60 * FRAME_RATE  # of the shortest clips, on which the units get their first shape
_START_MIXTURES, _START_PASSES = (2, 4), 2
_ROUGH_MIXTURES = 4  # at most, of the models that only align the clips for the next
_OTHER_LEAVES = 0.5  # of the first stream's: the lips show fewer differences than the sound


def train_subwords(context: Context) -> Context:
    """The first stream is trained from the text, and aligns the others. Each stream ties its states in its own way."""
    model, settings, first = context.model, context.settings, next(iter(context.model.streams))
    guided = prepare_features(context)
    guide = next(iter(model.streams))
    _without_context(replace(guided, train=_shortest(guided.train, guide), dev=()), guide)
    passes = Passes(guided)
    passes.align(guide)
    leaves = settings.subwords.leaves_for(passes.frames)
    _rough_round(passes, Input(guide), leaves)
    for name, stream in model.streams.items():
        if stream.lda is not None:
            passes.project(name)
    without_guide(model)
    _rough_round(passes, Input(first), leaves)

    is_adaptive = settings.subwords.speaker_adaptive and len({each.utterance.speaker for each in context.train}) > 1
    if is_adaptive:
        model.scorer.adapted[first] = model.scorer.emissions[first]
        if is_adaptive := _find_transforms(passes):
            _rough_round(passes, Input(first, is_adapted=True), leaves)
            _find_transforms(passes)
        else:
            del model.scorer.adapted[first]
    _last_round(passes, first, is_adaptive, leaves)
    log.info("%d tied states%s", model.words.num_columns, ", trained speaker-adaptively" * is_adaptive)
    train = [replace(each, alignment=e.alignment) for each, e in zip(context.train, passes.context.train, strict=True)]
    return replace(context, train=train)


def _shortest(examples: Sequence[Example], stream: str) -> list[Example]:
    ordered = sorted((each for each in examples if stream in each.usable), key=lambda each: each.length)
    totals = accumulate(each.length for each in ordered)
    return ordered[: 1 + len(list(takewhile(lambda total: total < _START_FRAMES, totals)))]


def _without_context(context: Context, name: str) -> None:
    flat_start(context, name)
    emissions = context.model.scorer.emissions
    for mixtures in _START_MIXTURES:
        emissions[name] = emissions[name].split(mixtures)
        reestimate(context, f"{name}: units of {mixtures} Gaussians a state", context.train, [name], _START_PASSES)


def _mixtures(passes: Passes, tying: Tying) -> int:
    return passes.context.settings.mixtures or affordable_mixtures(passes.frames, tying.num_columns)


def _rough_round(passes: Passes, source: Input, leaves: int) -> None:
    """A tree and Gaussians for those features, and then their alignment."""
    tying, scorer = passes.tree(source, leaves), passes.context.model.scorer
    (gaussians,) = passes.mixtures({source: tying}, min(_mixtures(passes, tying), _ROUGH_MIXTURES))
    passes.use(tying)
    scorer.emissions[source.name] = gaussians  # and so for any speaker who has no transform
    if source.is_adapted:
        scorer.adapted[source.name] = gaussians
    passes.align(source.name)


def _find_transforms(passes: Passes) -> bool:
    """Whether any speaker has said enough for one."""
    context = passes.context
    train = with_transforms(context.model, context.corpus, context.runner, context.train)
    passes.context = replace(context, train=train)
    return any(each.transforms for each in train)


def _last_round(passes: Passes, first: str, is_adaptive: bool, leaves: int) -> None:
    """The model's columns are the combinations of its streams' tied states."""
    model = passes.context.model
    trees = {first: passes.tree(Input(first, is_adaptive), leaves)}
    trees |= {name: passes.tree(Input(name), round(_OTHER_LEAVES * leaves)) for name in model.streams if name != first}
    tyings = {Input(name): trees.get(name, trees[first]) for name in model.scorer.emissions}
    tyings |= {Input(first, is_adapted=True): trees[first]} if is_adaptive else {}
    models = passes.mixtures(tyings, _mixtures(passes, trees[first]), passes.context.settings.iterations)
    passes.use(shared := reduce(Tying.shared_with, trees.values()))
    for (source, tying), gaussians in zip(tyings.items(), models, strict=True):
        states = shared.columns_under(tying) if len(trees) > 1 else None
        (model.scorer.adapted if source.is_adapted else model.scorer.emissions)[source.name] = tied(gaussians, states)
