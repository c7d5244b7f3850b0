"""From the settings of `avsr train` to a recipe, and from that to a saved model."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from omegaconf import DictConfig
from torch import nn

from avsr_torch.data.corpora import Utterance
from avsr_torch.errors import InputError, listing, writing
from avsr_torch.evaluation.experiments.conditions import check_applicable
from avsr_torch.evaluation.experiments.fingerprints import fingerprint, model_fingerprint
from avsr_torch.evaluation.experiments.protocols import Fold
from avsr_torch.evaluation.experiments.results import remove_results, write_json
from avsr_torch.jobs import datasets
from avsr_torch.jobs.config import compose, feature_cache, instantiate, listed, plain, user_classes, user_components
from avsr_torch.jobs.records import save_settings
from avsr_torch.jobs.runners import RANK_SETTINGS, training_runner
from avsr_torch.jobs.streams import build_streams
from avsr_torch.jobs.units import with_units
from avsr_torch.recognition import Recognizer
from avsr_torch.recognition.components import check_saveable
from avsr_torch.recognition.grammars import read_lm, read_pronunciations
from avsr_torch.recognition.storage import check_destination
from avsr_torch.training.adaptation import Adaptation
from avsr_torch.training.data.module import SpeechDataModule
from avsr_torch.training.recipe import Recipe, Trained
from avsr_torch.training.running import ranks
from avsr_torch.training.running.history import plot_curves
from avsr_torch.training.running.runner import Runner
from avsr_torch.training.stages.context import Stage

log = logging.getLogger(__name__)

# Left out of a model's digest, which covers the clips and the grammar by their content instead.
_NO_EFFECT_ON_MODEL = {
    "output_dir",
    "overwrite",
    "cache_dir",
    "cache_limit_gb",
    "logger",
    "data",
    "grammar",
    "protocol",
}
_NO_EFFECT_ON_MODEL |= {"conditions", "methods", "oracle", "report", "adapt"}
_HARDWARE = {*RANK_SETTINGS, "accelerator", "precision"}
_OTHERS = "others"


def configured_recipe(data: SpeechDataModule, *overrides: str) -> Recipe | Adaptation:
    """The recipe that `avsr train` would run on `data` with these `overrides`, such as "model=hybrid"."""
    config = compose(["data.train=null", *overrides])
    grammar = datasets.grammar(config)
    utterances = data.utterances(grammar.vocabulary if grammar else ())[0]
    return build_recipe(with_units(config, utterances), utterances)


def build_recipe(config: DictConfig, utterances: Sequence[Utterance]) -> Recipe | Adaptation:
    """An untrained recipe for the streams that `utterances` have, or the adaptation of a trained model.

    `config` is from `with_units`.
    """
    corruptions = tuple(instantiate(config.corruption).values())
    shared: dict[str, Any] = {
        "fusion": config.fusion,
        "grammar": datasets.grammar(config),
        "seed": config.seed,
        "versions": [(), corruptions] if corruptions and config.keep_clean else [corruptions],
    }
    if config.init_from is not None:
        model = Recognizer.load(str(config.init_from), user_classes(config))
        model = model if config.pronunciations is None else model.with_pronunciations(str(config.pronunciations))
        model = model if config.lm is None else model.with_lm(str(config.lm))
        check_applicable(corruptions, model.streams)
        return instantiate(config.adaptation, _partial_=True)(model, **shared)
    streams = build_streams(config, utterances)
    rules = {name: _rule(name, node) for name, node in config.rules.items() if node is not None}
    check_applicable(corruptions, streams)
    return Recipe(
        streams=streams,
        settings=instantiate(config.model),
        rules=rules,
        stages=_stages(config),
        units=config.units,
        pronunciations=read_pronunciations(str(config.pronunciations)) if config.units == "phones" else None,
        lm=None if config.lm is None else read_lm(str(config.lm)),
        **shared,
    )


def training_digests(config: DictConfig, recipe: Recipe | Adaptation, folds: Sequence[Fold]) -> list[str]:
    """For each fold, a digest of all that its model depends on: the settings, the code and the clips' content."""
    settings = {name: value for name, value in plain(config).items() if name not in _NO_EFFECT_ON_MODEL}
    settings["trainer"] = {name: value for name, value in settings["trainer"].items() if name not in _HARDWARE}
    own = [*user_components(settings), *user_classes(config)]
    if config.init_from is not None:
        settings["init_from"] = model_fingerprint(Path(str(config.init_from)))
    settings |= {name: datasets.digest_of(config[name]) for name in ("lm", "pronunciations")}
    common = fingerprint(settings, own, recipe.versions, recipe.grammar and recipe.grammar.to_dict())
    return [fingerprint(common, fold.train, fold.dev) for fold in folds]


def fit(config: DictConfig, fold: Fold, directory: Path) -> Trained:
    """Train on a fold, from any checkpoints in `directory`, and write `directory/model` and its record."""
    recipe = build_recipe(config, fold.train)
    (digest,) = training_digests(config, recipe, [fold])
    cache, frames = feature_cache(config), config.data.batch_frames
    data = SpeechDataModule(fold.train, fold.dev, None, frames, config.data.workers, cache, seed=config.seed)
    with training_runner(config, directory, digest) as runner:
        log.info("Streams: %s. Device: %s", ", ".join(recipe.streams), runner.accelerator)
        trained = recipe.train(data, runner)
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
    """Whatever may be slow or fill the disk is written before the model, so a run that has a model is finished."""
    directory = runner.directory
    with writing(directory):
        save_settings("train", config, staging)
        plot_curves(runner.history, staging / "curves.png")
        write_json(staging / "training.json", summary)
        if (directory / "model").exists():  # the record of the model that is replaced must not pass for this one's
            check_destination(directory / "model", config.overwrite)
            (directory / "training.json").unlink(missing_ok=True)
            remove_results(directory)
        model.save(directory / "model", config.overwrite)
        for path in list(staging.iterdir()):
            path.replace(directory / path.name)


def _stages(config: DictConfig) -> list[Stage]:
    stages, order = instantiate(config.stages), listed(config.stage_order)
    others = [name for name in stages if name not in order and stages[name] is not None]
    if unknown := [name for name in order if name not in (*stages, _OTHERS)]:
        raise InputError(f"stage_order names {unknown[0]!r}, but the stages are {', '.join(stages)}")
    if others and _OTHERS not in order:
        raise InputError(f"stage_order has no place for {others[0]!r}: list it or `{_OTHERS}`, or set it to null")
    names = [each for name in order for each in (others if name == _OTHERS else [name])]
    return [stages[name] for name in names if stages[name] is not None]


def _rule(name: str, node: Any) -> Callable[..., nn.Module]:
    if not isinstance(node, DictConfig) or "_target_" not in node:
        raise InputError(f"rules.{name} needs a _target_, as in +rules.{name}._target_=my_module.MyRule")
    return partial(_checked_rule, name, instantiate(node, _partial_=True))


def _checked_rule(name: str, make: Callable[..., nn.Module], dims: dict[str, int]) -> nn.Module:
    """A rule that can't be saved shows now, and not after training."""
    try:
        rule = make(dims=dict(dims))  # a copy, as the rule keeps it
        check_saveable(rule)
    except (TypeError, ValueError) as error:
        raise InputError(f"rules.{name}: {error}") from None
    if not isinstance(rule, nn.Module) or not hasattr(rule, "streams"):
        raise InputError(f"rules.{name} must be an nn.Module whose attribute `streams` names the streams that it reads")
    return rule
