"""Recognises a test set, and writes down how that went."""

import csv
import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import nn

from avsr_torch.data.cache import FeatureCache
from avsr_torch.data.manifest import Utterance
from avsr_torch.errors import InputError
from avsr_torch.evaluation.metrics import error_counts, summarise
from avsr_torch.recognition import Recognizer
from avsr_torch.training.corpus import Batch, Corpus, Example
from avsr_torch.training.passes import Runner, Statistics
from avsr_torch.training.selection import listing

log = logging.getLogger(__name__)


@dataclass
class Outcome:
    """What one fusion made of each example."""

    fusion: str
    examples: Sequence[Example]
    hypotheses: Sequence[str]

    @property
    def references(self) -> list[str]:
        return [" ".join(example.words) for example in self.examples]

    @cached_property
    def metrics(self) -> dict[str, Any]:
        return {"fusion": self.fusion, **summarise(error_counts(self.references, self.hypotheses))}

    def write(self, directory: Path) -> None:
        """Write `metrics.json` and `hypotheses.csv`."""
        directory.mkdir(parents=True, exist_ok=True)
        with (directory / "hypotheses.csv").open("w", newline="", encoding="utf-8-sig") as file:
            table = csv.writer(file)
            table.writerow(["path", "start", "end", "speaker", "reference", "hypothesis"])
            for example, *texts in zip(self.examples, self.references, self.hypotheses, strict=True):
                clip, speaker = example.utterance.clip, example.utterance.speaker or ""
                table.writerow([as_text(str(clip.path)), clip.start, clip.end, *map(as_text, [speaker, *texts])])
        (directory / "metrics.json").write_text(json.dumps(self.metrics, indent=2) + "\n", encoding="utf-8")


def as_text(cell: str) -> str:
    """Keeps a spreadsheet from taking a cell for a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def evaluate(
    model: Recognizer,
    utterances: Sequence[Utterance],
    fusions: Sequence[str],
    runner: Runner,
    cache: FeatureCache,
    corruptions: Sequence[nn.Module] = (),
    workers: int | None = None,
    seed: int = 0,
) -> dict[str, Outcome]:
    """Each clip is decoded and scored once, for all of `fusions`.

    Raises:
        InputError: a clip can't be read. Leaving it out would change the error rate.
    """
    names = list(dict.fromkeys(name for fusion in fusions for name in model.fusion(fusion).streams))
    streams = {name: stream for name, stream in model.streams.items() if name in names}
    corpus = Corpus(streams, cache, None, workers, seed)
    examples = corpus.measure([Example(each, tuple(corruptions)) for each in utterances], runner, "reading the clips")
    if errors := [f"{example.error} ({example.utterance.origin})" for example in examples if example.error]:
        raise InputError(listing(f"{len(errors)} of {len(examples)} clips can't be read", errors))
    if warnings := [warning for example in examples for warning in example.warnings]:
        log.warning(listing("Recognised as far as they go", warnings))
    refused = [
        f"{example.utterance.clip.path}: {why}" for example in examples if (why := model.grammar.refusal(example.words))
    ]
    if refused:
        log.warning(listing("The model's grammar can't hold these transcripts, so they count as errors", refused))

    def collect(batch: Batch) -> Statistics:
        scores = model.scorer(batch.observations, names)
        said = [example.utterance for example in batch.examples]
        return {name: list(zip(said, model.decode(scores, model.fusion(name)), strict=True)) for name in fusions}

    found = runner.total("recognising", model, corpus.batches(examples, streams), collect)
    texts = {name: dict(pairs) for name, pairs in found.items()}
    return {name: Outcome(name, examples, [texts[name][each] for each in utterances]) for name in fusions}
