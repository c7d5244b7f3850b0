"""Clips as batches. Nothing is kept in memory: each pass reads what it needs from the cache."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn

from avsr_torch.data.cache import FeatureCache
from avsr_torch.data.corpora.manifest import Utterance
from avsr_torch.data.media import Clip, Recording
from avsr_torch.errors import InputError
from avsr_torch.features.signal import FRAME_RATE, Signal
from avsr_torch.features.stream import Stream
from avsr_torch.language import split_words
from avsr_torch.recognition.measuring import CachedSource, Decoded
from avsr_torch.recognition.observations import Observations, describe_gap
from avsr_torch.training.running.runner import Batches, Runner

LONGEST_CLIP = 60.0
"""Seconds, in training. Aligning a clip takes memory in proportion to its length times its number of words."""

_BATCH_FRAMES = 10_000
_UNEVEN, _UNEVEN_FRAMES = 0.15, 20  # how much shorter than its clip an array may be before that is told


@dataclass(frozen=True)
class Example:
    """An utterance, as it sounds and looks under `corruptions`. `Corpus.measure` fills in the rest."""

    utterance: Utterance
    corruptions: tuple[nn.Module, ...] = ()
    frames: Mapping[str, int] = field(default_factory=dict)  # each stream's length on the common clock
    usable: frozenset[str] = frozenset()  # the streams that have a valid frame
    warnings: tuple[str, ...] = ()
    error: str | None = None

    @property
    def words(self) -> tuple[str, ...]:
        return split_words(self.utterance.text)

    @property
    def length(self) -> int:
        return max(self.frames.values())


@dataclass
class Batch:
    examples: Sequence[Example]
    observations: Observations  # of the finished streams that were asked for
    signals: dict[str, list[Signal]]  # the measurements that were asked for

    def to(self, device: torch.device, non_blocking: bool = False) -> "Batch":
        signals = {name: [signal.to(device) for signal in clips] for name, clips in self.signals.items()}
        return Batch(self.examples, self.observations.to(device), signals)


class Corpus:
    """Reads examples through `streams`.

    Args:
        cache: for measurements.
        scratch: for finished features, which later passes would otherwise compute again. It must start empty, and a
            stream must have learned all it will before its features are first asked for.
        workers: processes that measure clips; None for one per core.
    """

    def __init__(
        self,
        streams: Mapping[str, Stream],
        cache: FeatureCache,
        scratch: FeatureCache | None = None,
        workers: int | None = None,
        seed: int = 0,
    ) -> None:
        self.streams, self.cache, self.scratch, self.seed = streams, cache, scratch, seed
        self._sources = {name: CachedSource(stream.source, cache, seed) for name, stream in streams.items()}
        cores = min(torch.get_num_threads(), os.cpu_count() or 1)
        self.workers = workers if workers is not None else cores if cores > 1 else 0

    def measure(
        self, examples: Sequence[Example], runner: Runner, title: str, longest: float = math.inf
    ) -> list[Example]:
        """Fill the cache, and return the examples with what that showed. A clip that fails has its `error` set.

        Neighbours that are one clip under several corruptions share the work of decoding it. A clip of more than
        `longest` seconds fails, without being decoded.
        """
        runs = [list(run) for _, run in groupby(range(len(examples)), lambda index: examples[index].utterance.clip)]
        batches = Batches(runs, partial(_survey, self._sources, examples, longest), self.workers)
        try:
            found = runner.total(title, nn.Module(), batches, lambda facts: {"clips": list(facts)}).get("clips", [])
        except RuntimeError as error:
            if not str(error).startswith("DataLoader worker"):
                raise
            advice = "if memory ran out, lower data.workers and run the same command to carry on"
            raise ChildProcessError(f"a process that decodes clips died ({str(error).strip()}); {advice}") from None
        measured = [replace(example, **facts) for example, facts in zip(examples, found, strict=True)]
        # A clip that failed last time may be readable now.
        runner.checkpoints.step([(each.frames, sorted(each.usable), each.error is None) for each in measured])
        return measured

    def batches(
        self, examples: Sequence[Example], features: Iterable[str] = (), signals: Iterable[str] = ()
    ) -> Batches:
        """Batches of similar length, with the finished `features` and the raw `signals` of those streams."""
        return Batches(_by_length(examples), partial(self._load, features=tuple(features), signals=tuple(signals)))

    def _load(self, examples: Sequence[Example], features: Sequence[str], signals: Sequence[str]) -> Batch:
        clips = [{name: self._features(example, name) for name in features} for example in examples]
        observations = Observations.collate(clips, [example.length for example in examples])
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


def _by_length(examples: Sequence[Example]) -> list[list[Example]]:
    """Groups with about the same number of frames. There is an even number of them, which two ranks finish together."""
    frames = sum(example.length for example in examples)
    groups: list[list[Example]] = []
    count, before, latest = 2 * math.ceil(frames / (2 * _BATCH_FRAMES)), 0, -1
    for example in sorted(examples, key=lambda example: example.length):
        number = before * count // max(frames, 1)
        # One long clip would pad all the short ones before it.
        if number > latest or (len(groups[-1]) + 1) * example.length > 2 * _BATCH_FRAMES:
            groups.append([])
        groups[-1].append(example)
        before, latest = before + example.length, number
    return groups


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
    clip, frames, usable, warnings = example.utterance.clip, {}, set(), []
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
