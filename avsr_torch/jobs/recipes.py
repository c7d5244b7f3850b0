"""From the settings of `avsr train` to a recipe, and from that to a saved model."""

import json
import logging
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from omegaconf import DictConfig
from torch import nn

from avsr_torch.data.corpora.manifest import Utterance
from avsr_torch.data.media import FeatureArray
from avsr_torch.data.media.arrays import read_array
from avsr_torch.errors import InputError, listing
from avsr_torch.evaluation.experiments.conditions import check_reach
from avsr_torch.evaluation.experiments.fingerprints import fingerprint, model_fingerprint
from avsr_torch.evaluation.experiments.protocols import Fold
from avsr_torch.evaluation.experiments.results import remove_results, write_json
from avsr_torch.features.arrays import ArraySource
from avsr_torch.features.stream import Stream
from avsr_torch.jobs import config as jobs
from avsr_torch.jobs import datasets
from avsr_torch.jobs.records import keep_record
from avsr_torch.recognition import Recognizer
from avsr_torch.recognition.components import describe
from avsr_torch.recognition.storage import check_destination
from avsr_torch.training.adaptation import Adaptation
from avsr_torch.training.recipe import LATER_FUSIONS, Recipe, Trained, media_of
from avsr_torch.training.running import ranks
from avsr_torch.training.running.checkpoints import writing
from avsr_torch.training.running.curves import plot_curves
from avsr_torch.training.running.runner import Runner

log = logging.getLogger(__name__)

_PROBED = 20
# The names of fusions and of streams that training adds.
_RESERVED = ("concat", "guide", "mmi_audio", "mmi_video", *LATER_FUSIONS)
# Settings that no model depends on, but through the clips and the grammar, which are taken by their content.
_BESIDE_TRAINING = {"output_dir", "overwrite", "cache_dir", "cache_limit_gb", "trainer", "data", "grammar", "protocol"}
_BESIDE_TRAINING |= {"conditions", "methods", "oracle", "report"}


def build_recipe(config: DictConfig, utterances: Sequence[Utterance]) -> Recipe | Adaptation:
    """An untrained recipe for the streams that `utterances` have, or the adaptation of a trained model."""
    corruptions = tuple(jobs.instantiate(config.corruption).values())
    shared: dict[str, Any] = {
        "fusion": config.fusion,
        "grammar": datasets.grammar(config),
        "seed": config.seed,
        "versions": [(), corruptions] if corruptions and config.keep_clean else [corruptions],
    }
    if config.init_from is not None:
        model = Recognizer.load(str(config.init_from), jobs.classes(config))
        check_reach(corruptions, model.streams)
        return jobs.instantiate(config.adaptation, _partial_=True)(model, **shared)
    streams = _streams(config, utterances)
    rules = {name: _rule(name, node) for name, node in config.rules.items() if node is not None}
    names = [*streams, *rules]
    for name in names:
        if name in _RESERVED or names.count(name) > 1 or "." in name or hasattr(nn.ModuleDict(), name):
            raise InputError(f"{name!r} can't name a stream or a rule, as it is taken or has a dot: choose another")
    check_reach(corruptions, streams)
    return Recipe(
        streams=streams,
        settings=jobs.instantiate(config.model),
        rules=rules,
        stages=[stage for stage in jobs.instantiate(config.stages).values() if stage is not None],
        **shared,
    )


def training_digests(config: DictConfig, recipe: Recipe | Adaptation, folds: Sequence[Fold]) -> list[str]:
    """For each fold, a digest of all that its model depends on: the settings, the code and the clips' content."""
    settings = {name: value for name, value in jobs.plain(config).items() if name not in _BESIDE_TRAINING}
    own = [*jobs.own_components(settings), *jobs.classes(config)]
    if config.init_from is not None:
        settings["init_from"] = model_fingerprint(Path(str(config.init_from)))
    common = fingerprint(settings, own, recipe.versions, recipe.grammar and recipe.grammar.to_dict())
    return [fingerprint(common, fold.train, fold.dev) for fold in folds]


def make_runner(config: DictConfig, directory: Path, key: str | None = None) -> Runner:
    return Runner(directory, config.trainer.accelerator, config.trainer.precision, key)


def fit(config: DictConfig, fold: Fold, directory: Path) -> Trained:
    """Train on a fold, from any checkpoints in `directory`, and write `directory/model` and its record."""
    recipe = build_recipe(config, fold.train)
    (digest,) = training_digests(config, recipe, [fold])
    runner = make_runner(config, directory, digest)
    log.info("Streams: %s. Device: %s", ", ".join(recipe.streams), runner.accelerator)
    trained = recipe.train(fold.train, fold.dev or None, runner, jobs.feature_cache(config), config.data.workers)
    skipped = [*fold.skipped, *trained.skipped]
    summary = {"dev_wer": trained.dev_wer, "fusion": trained.model.default_fusion, "skipped": skipped, "digest": digest}
    with runner.checkpoints.scratch() as staging:
        ranks.first(partial(_save, config, trained.model, summary, runner, staging))
    runner.checkpoints.clear()
    if skipped:
        log.warning(listing(f"Skipped {len(skipped)} of the clips", skipped))
    if trained.dev_wer:
        log.info("Held-out WER: %s", ", ".join(f"{name} {wer:.1%}" for name, wer in trained.dev_wer.items()))
    log.info("Saved %s", directory / "model")
    return trained


def _save(config: DictConfig, model: Recognizer, summary: Any, runner: Runner, staging: Path) -> None:
    """All that takes time or room comes before the model, so that a run which has one is finished."""
    directory = runner.directory
    with writing(directory):
        keep_record("train", config, staging)
        plot_curves(runner.history, staging / "curves.png")
        write_json(staging / "training.json", summary)
        if (directory / "model").exists():  # the record of the model that is replaced must not pass for this one's
            check_destination(directory / "model", config.overwrite)
            (directory / "training.json").unlink(missing_ok=True)
            remove_results(directory)
        model.save(directory / "model", config.overwrite)
        for path in list(staging.iterdir()):
            path.replace(directory / path.name)


def _streams(config: DictConfig, utterances: Sequence[Utterance]) -> dict[str, Stream]:
    """By default the sound comes first, as the first stream aligns the others."""
    arrays: dict[str, list[FeatureArray]] = {}
    for array in (array for each in utterances for array in each.clip.arrays):
        arrays.setdefault(array.stream, []).append(array)
    if config.streams is None:
        recordings = [each for each in utterances if each.clip.has_media]
        found = dict.fromkeys([*arrays, *(media_of(recordings) if recordings else ())])
        names = sorted(found, key=lambda name: name != "audio")
    else:
        names = jobs.listed(config.streams)
    if not names or not set(names) <= {"audio", "video", *arrays}:
        raise InputError(f"streams must list audio, video or both, or a manifest's own streams, got {names}")
    return {
        name: jobs.instantiate(config.arrays, source=_source(arrays[name]))
        if name in arrays
        else jobs.instantiate(config[name])
        for name in names
    }


def _source(arrays: Sequence[FeatureArray]) -> ArraySource:
    """With the commonest width of a spread of the files, so that a stray one is skipped and not followed."""
    widths, errors = [], []
    for array in arrays[:: max(len(arrays) // _PROBED, 1)]:
        try:
            widths.append(read_array(array).shape[1])
        except InputError as error:
            errors.append(str(error))
    if not widths:
        raise InputError(listing(f"None of the files of {arrays[0].stream} that were tried can be read", errors))
    assert arrays[0].rate is not None
    return ArraySource(arrays[0].stream, max(widths, key=widths.count), arrays[0].rate)


def _rule(name: str, node: Any) -> Callable[..., nn.Module]:
    if not isinstance(node, DictConfig) or "_target_" not in node:
        raise InputError(f"rules.{name} needs a _target_, as in +rules.{name}._target_=my_module.MyRule")
    return partial(_checked_rule, name, jobs.instantiate(node, _partial_=True))


def _checked_rule(name: str, make: Callable[..., nn.Module], dims: dict[str, int]) -> nn.Module:
    """A rule that can't be saved shows now, and not after training."""
    try:
        rule = make(dims=dict(dims))  # a copy, as the rule keeps it
        json.dumps(describe(rule))
    except (TypeError, ValueError) as error:
        raise InputError(f"rules.{name}: {error}") from None
    if not isinstance(rule, nn.Module) or not hasattr(rule, "streams"):
        raise InputError(f"rules.{name} must be an nn.Module whose attribute `streams` names the streams that it reads")
    return rule
