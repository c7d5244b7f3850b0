"""Adapts to a speaker without transcripts: a first pass places their frames, and fMLLR moves those to the Gaussians."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from avsr_torch.data.media.tensors import TensorRecording
from avsr_torch.emissions.tied import own_states, untied
from avsr_torch.emissions.transforms import RowStatistics, speaker_statistics, speaker_transforms
from avsr_torch.features.checks import extract
from avsr_torch.features.signal import FRAME_RATE
from avsr_torch.language.subwords.models import AnyWordModels
from avsr_torch.recognition.observations import Observations
from avsr_torch.recognition.pipeline import Pipeline
from avsr_torch.recognition.scoring import Scorer

MOST_FRAMES = 90 * FRAME_RATE
"""Of one speaker, that a transform is estimated from. More gain next to nothing."""

# Chosen on the dev sets of AN4 and LibriSpeech.
FEWEST_FRAMES = 300  # of speech; with fewer, a transform gains nothing over the speaker-independent Gaussians
PASSES = 2  # of recognition before the last, each of which gives a better transform
_PRIOR, _ROUNDS = 30.0, 3
_WINDOW = 10  # seconds

Aligned = tuple[Tensor, Tensor]
"""Frames `[N, D]`, and the score column `[N]` of each, or -1."""


def first_pass(pipeline: Pipeline, observations: Observations) -> Tensor:
    """`[B, T]`: each frame's score column on the best path, or -1 where that is no part of an utterance."""
    scores = pipeline.fused(pipeline.scorer(observations, pipeline.fusion.streams))
    columns = torch.full(scores.shape[:2], -1)
    for row, utterances in zip(columns, pipeline.hasty.decode(scores, observations.lengths.tolist()), strict=True):
        for each in utterances or ():
            start, end = each.words[0].start, each.words[-1].end
            row[each.first + start : each.first + end] = torch.from_numpy(each.columns[start:end])
    return columns.masked_fill(columns >= pipeline.words.num_columns, -1)


def transforms(scorer: Scorer, words: AnyWordModels, stream: str, speakers: Sequence[Aligned]) -> list[Tensor | None]:
    """The map `[D, D + 1]` of each speaker who has said enough. Silence tells nothing of them, and is left out."""
    emissions, heard = scorer.adapted[stream], {}
    for number, (frames, columns) in enumerate(speakers):
        speech = (columns >= 0) & (columns < words.num_columns - words.silence_states)
        if speech.sum() >= FEWEST_FRAMES:
            heard[number] = frames[speech], own_states(emissions, columns[speech])
    if not heard:
        return [None] * len(speakers)
    gaussians = untied(emissions)
    maps = torch.eye(gaussians.dim, gaussians.dim + 1).to(gaussians.means).expand(len(heard), -1, -1)
    for _ in range(_ROUNDS):
        own = (speaker_statistics(gaussians, *each, now) for each, now in zip(heard.values(), maps, strict=True))
        maps = speaker_transforms(RowStatistics._make(map(torch.stack, zip(*own, strict=True))), maps, _PRIOR)
    return list(map(dict(zip(heard, maps, strict=True)).get, range(len(speakers))))


@torch.no_grad()
def transforms_for(passes: Mapping[str, Pipeline], recordings: Sequence[Any]) -> dict[str, Tensor]:
    """By stream, the map of the one speaker of `recordings`. `passes` has the pipeline that reads each stream alone."""
    found = {}
    for name, pipeline in passes.items():
        with torch.autocast(pipeline.device.type, enabled=False):
            if (transform := _transform(pipeline, name, recordings)) is not None:
                found[name] = transform
    return found


def _transform(pipeline: Pipeline, name: str, recordings: Sequence[Any]) -> Tensor | None:
    stream, transform = pipeline.streams[name], None
    signals = (
        stream(extract(stream.source, each).to(pipeline.device)) for each in _excerpts(recordings, stream.source)
    )
    heard = [each for each in signals if each.valid.any()]
    if sum(len(each.valid) for each in heard) < FEWEST_FRAMES:
        return None
    for _ in range(PASSES):
        columns = []
        for each in heard:
            observations = Observations.collate([{name: each}]).with_transforms(name, [transform])
            columns.append(first_pass(pipeline, observations)[0].to(pipeline.device).masked_fill(~each.valid, -1))
        aligned = torch.cat([each.values for each in heard]), torch.cat(columns)
        (transform,) = transforms(pipeline.scorer, pipeline.words, name, [aligned])
    return transform


def _excerpts(recordings: Sequence[Any], source: Any) -> Iterator[Any]:
    """The recordings; or where their sound is longer than is needed, stretches from all over it."""
    if source.medium != "audio":
        yield from recordings
        return
    audible = [each for each in recordings if each.has_audio]
    if (every := math.ceil(sum(each.duration for each in audible) * FRAME_RATE / MOST_FRAMES)) <= 1:
        yield from audible
        return
    window = 0
    for recording in audible:
        kept, samples = [], 0
        for piece in recording.pieces(source.rate, video=False):
            samples += len(piece)
            kept += [piece] if window % every == 0 else []
            if samples >= _WINDOW * source.rate:
                yield from _joined(kept, source.rate)
                kept, samples, window = [], 0, window + 1
        yield from _joined(kept, source.rate)
        window += samples > 0


def _joined(pieces: Sequence[Tensor], rate: int) -> list[TensorRecording]:
    return [TensorRecording(torch.cat(list(pieces)), rate, None, None)] if sum(map(len, pieces)) else []
