"""Teaches a stream its projections. Each takes one pass over the training clips."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from avsr_torch.training.data.batches import Batches
from avsr_torch.training.data.examples import Batch
from avsr_torch.training.running.passes import Statistics
from avsr_torch.training.stages.context import Context


def fit_pca(context: Context, name: str) -> None:
    stream = context.model.streams[name]

    def collect(batch: Batch) -> Statistics:
        clips = [(stream.centred(signal), signal.valid) for signal in batch.signals[name]]
        return {
            measure: pca.statistics(torch.cat([parts[measure][valid] for parts, valid in clips]))
            for measure, pca in stream.pca.items()
        }

    def update(total: Statistics) -> None:
        for measure, pca in stream.pca.items():
            pca.update(total[measure])

    if stream.pca:
        context.runner.run(f"{name}: PCA", stream, _signals(context, name), collect, update)


def fit_lda(context: Context, name: str, classes_of: Callable[[Batch], Tensor], reads: Iterable[str] = ()) -> None:
    """`classes_of` gives each frame's score column or -1, `[B, T]`, and `reads` the features of those streams."""
    model, stream = context.model, context.model.streams[name]
    lda = stream.lda
    assert lda is not None

    def collect(batch: Batch) -> Statistics:
        stacks, classes = [], []
        for signal, columns in zip(batch.signals[name], classes_of(batch), strict=True):
            window, _, valid = stream.in_context(signal)
            kept = valid & (columns[: len(valid)] >= 0)
            stacks.append(window[kept].flatten(1))
            classes.append(columns[: len(valid)][kept])
        return lda.statistics(torch.cat(stacks), torch.cat(classes), model.words.num_columns)

    batches = _signals(context, name, reads)
    context.runner.run(f"{name}: LDA", model, batches, collect, lda.update)


def fit_standardisation(context: Context, name: str) -> None:
    stream = context.model.streams[name]

    def collect(batch: Batch) -> Statistics:
        clips = [stream.unstandardised(signal) for signal in batch.signals[name]]
        return stream.standardise.statistics(torch.cat([clip.values[clip.valid] for clip in clips]))

    context.runner.run(f"{name}: statistics", stream, _signals(context, name), collect, stream.standardise.update)


def _signals(context: Context, name: str, features: Iterable[str] = ()) -> Batches:
    return context.corpus.batches([each for each in context.train if name in each.usable], features, [name])
