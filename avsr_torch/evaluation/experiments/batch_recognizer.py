"""Recognises test clips, under any corruptions and with any number of fusions."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from torch import nn

from avsr_torch.data.cache import FeatureCache
from avsr_torch.data.corpora import Utterance
from avsr_torch.errors import InputError, listing
from avsr_torch.recognition import Recognizer
from avsr_torch.recognition.fusion import Fusion
from avsr_torch.recognition.pipeline import Reading
from avsr_torch.recognition.scoring import Scores
from avsr_torch.training.data.batches import frames_that_fit
from avsr_torch.training.data.corpus import Corpus
from avsr_torch.training.data.examples import Batch, Example
from avsr_torch.training.running.runner import Runner
from avsr_torch.training.speakers import adapted

log = logging.getLogger(__name__)

Reader = Callable[[Scores], Sequence[Any]]
"""Makes one result for each clip of a batch."""


class BatchRecognizer:
    """Reads and scores the streams that `fusions` need, and no others. `adapt` is as in `conf/job.yaml`."""

    def __init__(
        self,
        model: Recognizer,
        fusions: Iterable[str],
        runner: Runner,
        cache: FeatureCache,
        workers: int | None = None,
        seed: int = 0,
        batch_frames: int | None = None,
        adapt: str = "speaker",
    ) -> None:
        self.model, self.runner, self._adapt = model, runner, adapt
        self._scored = list(dict.fromkeys(name for fusion in fusions for name in model.fusion(fusion).streams))
        needed = model.scorer.parts(self._scored)
        self.streams = {name: stream for name, stream in model.streams.items() if name in needed}
        frames = batch_frames or frames_that_fit(runner.accelerator, model.words.num_columns)
        self.corpus = Corpus(self.streams, cache, None, workers, seed, frames)

    def read(
        self, utterances: Sequence[Utterance], versions: Sequence[Sequence[nn.Module]], title: str = "reading the clips"
    ) -> list[list[Example]]:
        """The examples under each of `versions` of corruption. The first version's warnings are logged.

        Raises:
            InputError: a clip can't be read. Leaving it out would change the error rate.
        """
        wanted = [Example(each, tuple(version)) for each in utterances for version in versions]
        examples = self.corpus.extract(wanted, title)
        if errors := list(dict.fromkeys(f"{each.error} ({each.utterance.origin})" for each in examples if each.error)):
            raise InputError(listing(f"{len(errors)} of {len(utterances)} clips can't be read", errors))
        first, grammar = examples[:: len(versions)], self.model.constraint
        if warnings := [warning for example in first for warning in example.warnings]:
            log.warning(listing("Recognised as far as they go", warnings))
        whys = ((each.utterance.clip.path, grammar.refusal(each.words)) for each in first) if grammar else ()
        if refused := [f"{path}: {why}" for path, why in whys if why]:
            log.warning(listing("The model's grammar can't hold these transcripts, so they count as errors", refused))
        return [examples[index :: len(versions)] for index in range(len(versions))]

    def recognise(
        self,
        title: str,
        examples: Sequence[Example],
        fusions: Mapping[Any, Fusion],
        readers: Mapping[Any, Reader] | None = None,
        nbest: int | None = None,
    ) -> dict[Any, list[Any]]:
        """Each example's `Reading` under each of `fusions`, and what other `readers` make of the same scores."""
        model = self.model
        if self._adapt != "none":
            examples = adapted(model, self.corpus, self.runner, examples, by_speaker=self._adapt == "speaker")
        every: dict[Any, Reader] = {key: partial(self._read, fusion, nbest) for key, fusion in fusions.items()}
        every |= readers or {}

        def compute(batch: Batch) -> list[tuple[Any, ...]]:
            scores = model.scorer(batch.observations, self._scored)
            scores = scores._replace(valid=batch.observations.valid | scores.valid)  # also of derived streams' parts
            return list(zip(*(read(scores) for read in every.values()), strict=True))

        modules = nn.ModuleList([model, *fusions.values()]).eval()
        found = self.runner.map(title, modules, self.corpus.batches(examples, self.streams), compute)
        return {key: [clip[place] for clip in found] for place, key in enumerate(every)}

    def _read(self, fusion: Fusion, nbest: int | None, scores: Scores) -> list[Reading]:
        return self.model.pipeline(fusion).read(scores, nbest)
