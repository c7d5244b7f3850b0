"""EM as a fit of the recipe."""

from collections.abc import Mapping, Sequence

from avsr_torch.training.data.batches import Batches
from avsr_torch.training.data.examples import Example
from avsr_torch.training.modules.em import EMModule
from avsr_torch.training.stages.context import Context


def reestimate(
    context: Context,
    title: str,
    examples: Sequence[Example],
    trained: Sequence[str],
    passes: int,
    guide: Mapping[str, float] | None = None,
) -> None:
    """EM on the mixtures `trained`, with the settings of `context`. `guide` is as in `EMModule`."""
    settings = context.settings
    best_path = settings.method == "viterbi"
    module = EMModule(context.model, trained, guide, best_path, settings.variance_floor, settings.prior_count)
    fit_em(context, title, module, context.corpus.batches(examples, module.streams), passes)


def fit_em(context: Context, title: str, module: EMModule, batches: Batches, passes: int) -> None:
    """Validates on any dev clips of `context`."""
    if passes:
        context.runner.fit(title, module, batches.loader(), passes, context.corpus.batches(context.dev, module.streams))
