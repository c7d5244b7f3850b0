"""Reads examples' features from the cache, batch by batch. Nothing is kept in memory."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from avsr_torch.augment.recording import Decoded
from avsr_torch.data.cache import FeatureCache
from avsr_torch.data.media import Clip, Recording
from avsr_torch.errors import InputError
from avsr_torch.features.signal import FRAME_RATE, Signal
from avsr_torch.features.stream import Stream
from avsr_torch.recognition.extraction import CachedSource
from avsr_torch.recognition.observations import Observations, describe_gap
from avsr_torch.training.data.batches import CPU_FRAMES, Batches, by_length
from avsr_torch.training.data.examples import Batch, Example
from avsr_torch.training.running.passes import for_each_item

LONGEST_CLIP = 60.0
"""Seconds, in training. Aligning a clip takes memory in proportion to its length times its number of words."""

_DECODING_COST = 4
_UNEVEN, _UNEVEN_FRAMES = 0.15, 20  # how much shorter than its clip an array may be before a warning says so


@dataclass
class Corpus:
    """Reads examples through `streams`.

    Args:
        cache: for the features of the streams' sources.
        scratch: for finished features, which later passes would otherwise compute again. It must start empty, and a
            stream must have learned all it will before its features are first asked for.
        workers: processes that decode clips; None for one per core.
        seed: of the corruptions.
        batch_frames: about how many frames each of `batches` has.
    """

    streams: Mapping[str, Stream]
    cache: FeatureCache
    scratch: FeatureCache | None = None
    workers: int | None = None
    seed: int = 0
    batch_frames: int = CPU_FRAMES

    def __post_init__(self) -> None:
        self.streams = dict(self.streams.items())
        self._sources = {name: CachedSource(each.source, self.cache, self.seed) for name, each in self.streams.items()}

    def extract(self, examples: Sequence[Example], title: str, longest: float = math.inf) -> list[Example]:
        """Fill the cache, and return the examples with what that showed. A clip that fails has its `error` set.

        Neighbours that are one clip under several corruptions share the work of decoding it. A clip of more than
        `longest` seconds fails, without being decoded.
        """
        cores = min(torch.get_num_threads(), os.cpu_count() or 1)
        workers = self.workers if self.workers is not None else cores if cores > 1 else 0
        runs = [list(run) for _, run in groupby(range(len(examples)), lambda index: examples[index].utterance.clip)]
        try:
            found = for_each_item(
                title, Batches(runs, partial(_survey, self._sources, examples, longest), workers), list
            )
        except RuntimeError as error:
            if not str(error).startswith("DataLoader worker"):
                raise
            advice = "if memory ran out, lower data.workers and run the same command to carry on"
            raise ChildProcessError(f"a process that decodes clips died ({str(error).strip()}); {advice}") from None
        return [replace(example, **facts) for example, facts in zip(examples, found, strict=True)]

    def batches(
        self, examples: Sequence[Example], features: Iterable[str] = (), signals: Iterable[str] = ()
    ) -> Batches:
        """Batches of similar length, as `load` makes them. Each group is a list of indices into `examples`."""
        features, signals = tuple(features), tuple(signals)

        def load(indices: Sequence[int]) -> Batch:
            return replace(self.load([examples[index] for index in indices], features, signals), indices=indices)

        return Batches(by_length([example.length for example in examples], self.batch_frames), load)

    def decoding_batches(self, examples: Sequence[Example], features: Iterable[str]) -> Batches:
        """Smaller `batches`, for a search of the whole grammar, which holds many more scores than an alignment."""
        groups = by_length([example.length for example in examples], max(self.batch_frames // _DECODING_COST, 1))
        return replace(self.batches(examples, features), groups=groups)

    def load(self, examples: Sequence[Example], features: Iterable[str] = (), signals: Iterable[str] = ()) -> Batch:
        """One batch, with the finished `features` of those streams, and the sources' own `signals` of those."""
        clips = [{name: self._features(example, name) for name in features} for example in examples]
        observations = Observations.collate(clips, [example.length for example in examples])
        for name in list(observations.features):
            observations = observations.with_transforms(name, [each.transforms.get(name) for each in examples])
        return Batch(
            examples, observations, {name: [self._signal(each, name) for each in examples] for name in signals}
        )

    def _signal(self, example: Example, name: str) -> Signal:
        return self._sources[name](example.utterance.clip, example.corruptions)[0]

    def _features(self, example: Example, name: str) -> Signal:
        stream = self.streams[name]

        @torch.no_grad()
        def compute() -> dict[str, Tensor]:
            return stream(self._signal(example, name).to(next(stream.buffers()).device))._asdict()

        if self.scratch is None:
            return Signal(**compute())
        settings = [name, self._sources[name].settings(example.corruptions)]
        return Signal(**self.scratch.fetch(example.utterance.clip, settings, compute))


def _survey(
    sources: Mapping[str, CachedSource], examples: Sequence[Example], longest: float, run: Sequence[int]
) -> list[dict[str, Any]]:
    decoded = Decoded() if len(run) > 1 else None
    return [_facts(sources, examples[index], decoded, longest) for index in run]


def _check_length(clip: Clip, seconds: float, longest: float) -> None:
    if seconds > longest:
        advice = "cut it into sentences, for instance with a manifest's columns start and end"
        raise InputError(
            f"{clip.path}: lasts {seconds:.0f} s, and training takes at most {longest:g} s a clip: {advice}"
        )


def _facts(
    sources: Mapping[str, CachedSource], example: Example, decoded: Decoded | None, longest: float
) -> dict[str, Any]:
    frames: dict[str, int] = {}
    clip, usable, warnings = example.utterance.clip, set(), []
    for name, source in sources.items():
        try:
            if clip.has_media and not frames and longest < math.inf:
                _check_length(clip, Recording(clip).duration, longest)
            signal, decoding = source(clip, example.corruptions, decoded)
            _check_length(clip, signal.clock_frames / FRAME_RATE, longest)  # arrays, and headers with no duration
        except InputError as error:
            return {"error": str(error)}
        frames[name] = signal.clock_frames
        warnings += decoding
        if gap := describe_gap(source.source, signal):
            warnings.append(f"{clip.path}: {gap}")
        if signal.valid.any():
            usable.add(name)
    lengths = [count for count in frames.values() if count]
    if clip.arrays and lengths and max(lengths) - min(lengths) > max(_UNEVEN * max(lengths), _UNEVEN_FRAMES):
        spans = ", ".join(f"{name} {count / FRAME_RATE:.2f} s" for name, count in frames.items())
        warnings.append(f"{clip.path}: its streams differ in length ({spans}): check the manifest's frame rates")
    return {"frames": frames, "usable": frozenset(usable), "warnings": tuple(dict.fromkeys(warnings))}
