"""A corpus, for a `Trainer` of your own or for a recipe."""

import logging
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path

import pytorch_lightning as pl
from torch.utils.data import DataLoader

from avsr_torch.data.cache import FeatureCache, default_directory, size_limit
from avsr_torch.data.corpora import Utterance, check_share, read_corpus
from avsr_torch.errors import listing
from avsr_torch.features.stream import Stream
from avsr_torch.training.data import selection
from avsr_torch.training.data.batches import BatchSize, Shard, Shuffled, batch_size_on, frames_that_fit
from avsr_torch.training.data.corpus import LONGEST_CLIP, Corpus
from avsr_torch.training.data.examples import Example
from avsr_torch.training.modules.base import ReadsStreams

log = logging.getLogger(__name__)

Clips = str | PathLike[str] | Sequence[Utterance]
"""A manifest, a folder, or utterances."""


class SpeechDataModule(pl.LightningDataModule):
    """Clips and their text, as batches of the features that the module's recogniser reads.

    Each clip counts once in an epoch, on any number of ranks. Bad clips are left out, and listed in `skipped`.

    Args:
        train: a manifest, a folder, or utterances.
        dev: likewise. Without it, a tenth of `train` is held out.
        batch_size: the clips of a gradient step over all ranks, or that number for "cpu" and for "cuda". By default
            16 and 64.
        batch_frames: the frames of a rank's batch in EM and validation. By default, what the device's memory allows.
        workers: processes that decode clips into the cache. By default one for each core.
        cache: the feature cache or its folder. By default that of the command line.
        layout: what each level of a folder tree names, such as "speaker/word".
        seed: of the shuffling, and of which clips are held out.
    """

    def __init__(
        self,
        train: Clips,
        dev: Clips | None = None,
        batch_size: BatchSize | None = None,
        batch_frames: int | None = None,
        workers: int | None = None,
        cache: FeatureCache | str | PathLike[str] | None = None,
        layout: str | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.train, self.dev, self.layout, self.workers, self.seed = train, dev, layout, workers, seed
        self.batch_size = {"cpu": 16, "cuda": 64} if batch_size is None else batch_size
        self.batch_frames = batch_frames
        if not isinstance(cache, FeatureCache):
            cache = FeatureCache(Path(cache or default_directory()), size_limit())
        self.cache = cache
        self.skipped: list[str] = []

    def utterances(self, vocabulary: Collection[str] = ()) -> tuple[list[Utterance], list[Utterance]]:
        """The training and the dev clips. The `vocabulary` tells folders of words from folders of speakers."""
        self.skipped = []
        return self._read(self.train, vocabulary), self._read(self.dev or [], vocabulary)

    def corpus(
        self, streams: Mapping[str, Stream], accelerator: str, num_columns: int, scratch: FeatureCache | None = None
    ) -> Corpus:
        """The reader of these `streams`, for a model with that many score columns."""
        frames = self.batch_frames or frames_that_fit(accelerator, num_columns)
        return Corpus(streams, self.cache, scratch, self.workers, self.seed, frames)

    def setup(self, stage: str) -> None:
        assert self.trainer is not None
        module, self._accelerator = self.trainer.lightning_module, self.trainer.strategy.root_device.type
        if not isinstance(module, ReadsStreams):
            raise TypeError(f"{type(module).__name__} needs the attributes `recognizer` and `streams` to be fed speech")
        model, self._sums = module.recognizer, not module.automatic_optimization
        streams = {name: model.streams[name] for name in module.streams}
        self._corpus = self.corpus(streams, self._accelerator, model.words.num_columns)
        parts = []
        for clips in self.utterances(model.words.vocabulary):
            examples = self._corpus.extract([Example(each) for each in clips], "reading the clips", LONGEST_CLIP)
            usable, faults = selection.usable_clips(examples, model.constraint, model.words)
            parts.append(usable)
            self.skipped += faults
        if self.skipped:
            log.warning(listing(f"Going on without {len(self.skipped)} of the clips", self.skipped))
        self._train, self._dev, _ = selection.with_dev(parts[0], parts[1], self.seed)

    @property
    def transcripts(self) -> list[tuple[str, ...]]:
        """Of the training clips, once `setup` has run."""
        return [each.words for each in self._train]

    def train_dataloader(self) -> DataLoader[Shard]:
        corpus, examples = self._corpus, self._train
        if self._sums:
            return corpus.batches(examples, corpus.streams).loader()
        size, load = batch_size_on(self._accelerator, self.batch_size), partial(corpus.load, features=corpus.streams)
        return Shuffled(examples, [each.length for each in examples], size, load).loader(self.seed)

    def val_dataloader(self) -> DataLoader[Shard]:
        return self._corpus.batches(self._dev, self._corpus.streams).loader()

    def _read(self, clips: Clips, vocabulary: Collection[str]) -> list[Utterance]:
        if not isinstance(clips, str | PathLike):
            return list(clips)
        missing: list[str] = []
        found = read_corpus(Path(clips), missing, self.layout, vocabulary)
        check_share(missing, len(missing) + len(found))
        self.skipped += missing
        return found
