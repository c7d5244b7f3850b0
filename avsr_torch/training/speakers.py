"""Finds each speaker's transform for a model from speaker-adaptive training, from an alignment or without any text."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

from torch import Tensor

from avsr_torch.recognition import Recognizer
from avsr_torch.recognition.speaker import FEWEST_FRAMES, MOST_FRAMES, PASSES, first_pass, transforms
from avsr_torch.training.data.batches import Batches, by_length
from avsr_torch.training.data.corpus import Corpus
from avsr_torch.training.data.examples import Batch, Example
from avsr_torch.training.data.selection import spread
from avsr_torch.training.running.runner import Runner

_FRAMES_AT_ONCE = 100_000  # of the speakers whose transforms are solved for together


def with_transforms(
    model: Recognizer, corpus: Corpus, runner: Runner, examples: Sequence[Example], by_speaker: bool = True
) -> list[Example]:
    """The examples with their speakers' `transforms`, from their `alignment`. A clip with no speaker is its own."""
    speakers = _speakers(examples, by_speaker)
    heard = [[examples[index] for index in _sample(examples, own)] for own in speakers]
    streams = [name for name in model.scorer.adapted if name in corpus.streams]

    def compute(batches: Sequence[Batch]) -> list[dict[str, Tensor]]:
        found = {
            name: transforms(model.scorer, model.words, name, [_aligned(b, name) for b in batches]) for name in streams
        }
        return [
            {name: own[number].cpu() for name, own in found.items() if own[number] is not None}  # type: ignore[union-attr]
            for number in range(len(batches))
        ]

    def load(numbers: Sequence[int]) -> list[Batch]:
        return [corpus.load([replace(each, transforms={}) for each in heard[number]], streams) for number in numbers]

    groups = by_length([sum(each.length for each in own) for own in heard], _FRAMES_AT_ONCE)
    maps = runner.map("the speakers' transforms", model, Batches(groups, load), compute)
    by_index = {index: own for indices, own in zip(speakers, maps, strict=True) for index in indices}
    return [replace(each, transforms=by_index.get(index, {})) for index, each in enumerate(examples)]


def adapted(
    model: Recognizer, corpus: Corpus, runner: Runner, examples: Sequence[Example], by_speaker: bool = True
) -> list[Example]:
    """The same without their text: first passes recognise some of each speaker's clips."""
    if not (stream := next((name for name in model.scorer.adapted if name in corpus.streams), None)):
        return list(examples)
    chosen = [index for own in _speakers(examples, by_speaker) for index in _sample(examples, own)]

    def compute(batch: Batch) -> list[Tensor]:
        columns = first_pass(model.pipeline(stream), batch.observations).int()
        return [row[: each.length].clone() for row, each in zip(columns, batch.examples, strict=True)]

    guessed = list(examples)
    for _ in range(PASSES):
        batches = corpus.batches([guessed[index] for index in chosen], [stream])
        for index, columns in zip(chosen, runner.map("first pass", model, batches, compute), strict=True):
            guessed[index] = replace(guessed[index], alignment=columns)
        guessed = with_transforms(model, corpus, runner, guessed, by_speaker)
    return [replace(each, transforms=own.transforms) for each, own in zip(examples, guessed, strict=True)]


def _speakers(examples: Sequence[Example], by_speaker: bool) -> list[list[int]]:
    """The indices of each one's clips, if those are long enough for a transform."""
    speakers: dict[Hashable, list[int]] = defaultdict(list)
    for index, each in enumerate(examples):
        name = each.utterance.speaker if by_speaker else None
        speakers[index if name is None else name, each.corruptions].append(index)
    return [own for own in speakers.values() if sum(examples[index].length for index in own) >= FEWEST_FRAMES]


def _sample(examples: Sequence[Example], indices: Sequence[int]) -> Sequence[int]:
    return spread(indices, [examples[index].length for index in indices], MOST_FRAMES)


def _aligned(batch: Batch, stream: str) -> tuple[Tensor, Tensor]:
    valid = batch.observations.valid[stream]
    return batch.observations.features[stream][valid], batch.alignments[valid]
