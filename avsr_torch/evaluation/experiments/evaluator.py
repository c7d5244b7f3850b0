"""Tests every method of a model under every condition, and keeps each finished condition."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from statistics import median_low
from typing import Any

from avsr_torch.augment import Mpeg4
from avsr_torch.augment.recording import CorruptedRecording
from avsr_torch.data.cache import FeatureCache
from avsr_torch.errors import InputError, writing
from avsr_torch.evaluation.experiments.batch_recognizer import BatchRecognizer, Reader
from avsr_torch.evaluation.experiments.conditions import Condition
from avsr_torch.evaluation.experiments.fingerprints import fingerprint
from avsr_torch.evaluation.experiments.protocols import Fold
from avsr_torch.evaluation.experiments.results import ORACLE, ConditionResult, read_json, write_json
from avsr_torch.evaluation.metrics import error_counts
from avsr_torch.fusion import MaxStreamPosterior
from avsr_torch.recognition import Recognizer
from avsr_torch.recognition.fusion import Fusion
from avsr_torch.recognition.pipeline import Reading
from avsr_torch.recognition.scoring import Scores
from avsr_torch.training.balance import with_audio_weight
from avsr_torch.training.data.examples import Example
from avsr_torch.training.running import ranks
from avsr_torch.training.running.runner import Runner

log = logging.getLogger(__name__)

_TIMELINE_FRAMES, _TIMELINE_CLIPS = 600, 8
_BITRATE_STEP = 10


@dataclass
class Evaluator:
    """Tests a model's fusions under a list of conditions.

    Args:
        methods: the fusions to test; None for all that a model has.
        oracles: fusions that are also tested with the best of `weights` for audio, found on the dev clips under the
            same condition. A real system is not told the condition.
        nbest: how long the n-best lists are whose best entries are kept too, or None.
        adapt: to each "speaker", to each "file" or "none", with a model from speaker-adaptive training.
    """

    conditions: Sequence[Condition]
    cache: FeatureCache
    methods: Sequence[str] | None = None
    oracles: Sequence[str] = ()
    weights: Sequence[float] = ()
    workers: int | None = None
    seed: int = 0
    batch_frames: int | None = None
    nbest: int | None = None
    adapt: str = "speaker"

    def __post_init__(self) -> None:
        if self.adapt not in ("speaker", "file", "none"):
            raise InputError(f"adapt must be speaker, file or none, got {self.adapt!r}")
        if self.oracles and not (self.weights and all(type(w) in (int, float) and 0 <= w <= 1 for w in self.weights)):
            raise InputError(f"oracle.weights must list numbers from 0 to 1, got {self.weights}")

    def run(self, model: Recognizer, fold: Fold, runner: Runner, digest: str | None = None) -> list[ConditionResult]:
        """A result for each condition. Given the model's `digest`, they are kept in the runner's folder and reused."""
        fusions = {name: model.fusion(name) for name in self.methods or model.fusions}
        oracles = self._oracles(model, fold)
        task = [digest, list(fusions), list(oracles), self.weights, self.seed, fold.test, fold.dev if oracles else []]
        common, folder = digest and fingerprint(task, self.adapt), runner.directory / "trials"
        paths = {each: folder / f"{fingerprint(common, each.corruptions)[:32]}.json" for each in self.conditions}
        stored = ranks.first(lambda: [_load(path, each) if digest else None for each, path in paths.items()])
        found = {each: kept for each, kept in zip(paths, stored, strict=True) if kept}
        if found:
            log.info("%s: %d of %d conditions were finished before", fold.name, len(found), len(paths))
        if pending := [each for each in self.conditions if each not in found]:
            recognizer = BatchRecognizer(
                model, [*fusions, *oracles], runner, self.cache, self.workers, self.seed, self.batch_frames, self.adapt
            )
            versions = [each.corruptions for each in pending]
            tests = recognizer.read(fold.test, versions, "reading the test clips")
            devs = recognizer.read(fold.dev, versions, "reading the dev clips") if oracles else [[] for _ in pending]
            for condition, test, dev in zip(pending, tests, devs, strict=True):
                tuned = _tune_oracles(recognizer, condition, dev, oracles)
                found[condition] = _test_condition(recognizer, condition, test, fusions, tuned, self.nbest)
                if digest:
                    ranks.first(partial(_save, paths[condition], found[condition]))
        return [found[each] for each in self.conditions]

    def _oracles(self, model: Recognizer, fold: Fold) -> dict[str, dict[float, Fusion]]:
        """Each oracle's candidates, by audio weight."""
        oracles = {}
        for name in self.oracles:
            try:
                candidates = {weight: with_audio_weight(model.fusion(name), weight) for weight in self.weights}
            except InputError as error:
                log.warning("Left out: the oracle weight for %s: %s", name, error)
            else:
                if fold.dev:
                    oracles[name] = candidates
                else:
                    log.warning("Left out: the oracle weight for %s, which needs data.dev to be tuned on", name)
        return oracles


def _save(path: Path, result: ConditionResult) -> None:
    with writing(path.parent):
        write_json(path, asdict(result), indent=None)


def _load(path: Path, condition: Condition) -> ConditionResult | None:
    try:
        return ConditionResult(
            **read_json(path) | {"name": condition.name, "series": condition.series, "level": condition.level}
        )
    except (InputError, TypeError):
        return None


def _tune_oracles(
    recognizer: BatchRecognizer,
    condition: Condition,
    dev: Sequence[Example],
    oracles: Mapping[str, Mapping[float, Fusion]],
) -> dict[str, tuple[float, Fusion]]:
    """Each oracle's weight with the fewest errors on `dev`. Of weights that tie, the middle one is the safest."""
    if not oracles:
        return {}
    candidates = {(name, weight): fusion for name, each in oracles.items() for weight, fusion in each.items()}
    references = [" ".join(example.words) for example in dev]
    found = recognizer.recognise(f"tuning: {condition.name}", dev, candidates)
    errors = {key: error_counts(references, [each.text for each in own])[:, 1:].sum() for key, own in found.items()}
    tuned = {}
    for name, each in oracles.items():
        fewest = min(errors[name, weight] for weight in each)
        best = median_low(weight for weight in each if errors[name, weight] == fewest)
        tuned[name + ORACLE] = best, each[best]
    return tuned


def _test_condition(
    recognizer: BatchRecognizer,
    condition: Condition,
    examples: Sequence[Example],
    fusions: Mapping[str, Fusion],
    tuned: Mapping[str, tuple[float, Fusion]],
    nbest: int | None,
) -> ConditionResult:
    fusions = {**fusions, **{name: fusion for name, (_, fusion) in tuned.items()}}
    rules = (fusion.rule for fusion in fusions.values())
    msp = next((rule for rule in rules if isinstance(rule, MaxStreamPosterior) and rule.steps is None), None)
    readers: dict[Any, Reader] = {("valid", name): partial(_valid_frames, name) for name in recognizer.streams}
    if msp is not None:
        readers["msp", "choices"] = partial(_choices, msp)
    found = recognizer.recognise(f"testing: {condition.name}", examples, fusions, readers, nbest)
    result = ConditionResult(
        condition.name,
        condition.series,
        condition.level,
        hypotheses={name: [each.text for each in found[name]] for name in fusions},
        rejected={name: [each.rejected for each in found[name]] for name in fusions},
        weights={name: [weight] for name, (weight, _) in tuned.items()},
        frames=sum(example.length for example in examples),
        valid={name: sum(found["valid", name]) for name in recognizer.streams},
        kbps=_bitrates(condition, examples, recognizer.corpus.seed),
    )
    if nbest:
        references = [" ".join(example.words) for example in examples]
        result.closest = {name: list(map(_closest, references, found[name])) for name in fusions}
    if msp is not None:
        choices = found["msp", "choices"]
        for index, combination in enumerate(msp.combinations):
            result.chosen[" + ".join(combination)] = sum(clip.count(index) for clip in choices)
        shown = max(_TIMELINE_FRAMES // max(len(choices[0]), 1), 1)
        result.timelines = [clip[:_TIMELINE_FRAMES] for clip in choices[: min(shown, _TIMELINE_CLIPS)]]
    return result


def _closest(reference: str, reading: Reading) -> str:
    """The entry of an n-best list with the fewest errors."""
    texts = [reading.text, *(each.text for each in reading.alternatives)]
    return texts[error_counts([reference] * len(texts), texts)[:, 1:].sum(1).argmin()]


def _bitrates(condition: Condition, examples: Sequence[Example], seed: int) -> list[float]:
    """What the last compression reached on a spread of the clips. Each has to be encoded again."""
    codecs = [(index, each) for index, each in enumerate(condition.corruptions) if isinstance(each, Mpeg4)]
    if not codecs:
        return []
    index, codec = codecs[-1]
    before = condition.corruptions[:index]
    recordings = (CorruptedRecording(each.utterance.clip, before, seed) for each in examples[::_BITRATE_STEP])
    own = islice(enumerate(recordings), ranks.rank(), None, ranks.count())
    rates = [(place, codec.bitrate(recording.frames())) for place, recording in own if recording.has_video]
    return [rate for _, rate in sorted(chain(*ranks.gathered(rates))) if not math.isnan(rate)]


def _valid_frames(stream: str, scores: Scores) -> list[int]:
    return scores.valid[stream].sum(1).tolist()


def _choices(rule: MaxStreamPosterior, scores: Scores) -> list[list[int]]:
    rows = rule.choices(scores.scores, scores.valid).tolist()
    return [row[:length] for row, length in zip(rows, scores.lengths.tolist(), strict=True)]
