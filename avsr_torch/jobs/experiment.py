"""Runs an experiment: trains a model for each fold, tests each under every condition, and reports."""

import logging
import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path
from statistics import mean
from typing import Any

from omegaconf import DictConfig

from avsr_torch.errors import InputError, writing
from avsr_torch.evaluation.experiments.conditions import Condition, applicable, check_applicable, expand
from avsr_torch.evaluation.experiments.evaluator import Evaluator
from avsr_torch.evaluation.experiments.fingerprints import model_fingerprint
from avsr_torch.evaluation.experiments.protocols import Fold, GivenSplits
from avsr_torch.evaluation.experiments.results import ConditionResult, Results, clip_record, read_json, write_json
from avsr_torch.evaluation.reports.console import print_wer_table
from avsr_torch.evaluation.reports.page import write_report
from avsr_torch.features.stream import Stream
from avsr_torch.jobs import datasets, recipes
from avsr_torch.jobs.config import feature_cache, instantiate, listed, plain, user_classes, user_components
from avsr_torch.jobs.records import save_settings
from avsr_torch.jobs.runners import testing_runner
from avsr_torch.jobs.units import with_units
from avsr_torch.recognition import Recognizer
from avsr_torch.recognition.storage import check_destination
from avsr_torch.training.adaptation import Adaptation
from avsr_torch.training.data.examples import Example
from avsr_torch.training.data.selection import hold_out
from avsr_torch.training.recipe import Recipe
from avsr_torch.training.running import ranks

log = logging.getLogger(__name__)


def run_experiment(config: DictConfig, directory: Path) -> float:
    """Returns the mean over the folds of the default fusion's error rate on the dev clips."""
    given = datasets.splits(config.data, grammar=datasets.grammar(config))
    config = with_units(config, given.train)
    recipe = recipes.build_recipe(config, given.train)
    evaluator = build_evaluator(config, recipe.streams, Condition())
    _check_methods(recipe, evaluator.methods or ())
    protocol = instantiate(config.protocol) if config.get("protocol") else GivenSplits()
    folds = [fold.without_test_overlap() for fold in protocol(given, config.seed)]
    if evaluator.oracles and len(recipe.streams) > 1:
        folds = [_with_dev(fold, config.seed) for fold in folds]
    folders = [directory] if len(folds) == 1 else [directory / "folds" / str(n) for n in range(1, len(folds) + 1)]

    # The next fold, or the run when it resumes, would start from a model that is adapted already.
    start = None if config.init_from is None else Path(str(config.init_from))
    if start and start.resolve() in {(folder / "model").resolve() for folder in (directory, *folders)}:
        raise InputError(f"{start}: an experiment can't replace its own init_from; choose another output_dir")
    digests = dict(zip(folders, recipes.training_digests(config, recipe, folds), strict=True))
    finished = ranks.first(partial(_finished, directory, digests, config.overwrite))
    own = [*user_components(plain(config)), *user_classes(config)]

    by_fold = []
    for number, (fold, folder) in enumerate(zip(folds, folders, strict=True), 1):
        sizes = len(fold.train), len(fold.dev), len(fold.test)
        log.info("Model %d of %d (%s): %d training, %d dev and %d test clips", number, len(folds), fold.name, *sizes)
        if folder in finished:
            log.info("Keeping %s, which was trained before", folder / "model")
        else:
            recipes.fit(config, fold, folder)
        model = Recognizer.load(folder / "model", [each for each in own if isinstance(each, type)])
        digest = model_fingerprint(folder / "model", own)
        by_fold.append(evaluator.run(model, fold, testing_runner(config, folder), digest))
    return ranks.first(partial(_write_results, config, directory, folds, folders, by_fold))


def _write_results(
    config: DictConfig,
    directory: Path,
    folds: Sequence[Fold],
    folders: Sequence[Path],
    by_fold: Sequence[Sequence[ConditionResult]],
) -> float:
    summaries = [read_json(folder / "training.json") for folder in folders]
    fusion, rates = summaries[0]["fusion"], [each["dev_wer"] for each in summaries if each["dev_wer"]]
    names = [name for name in (rates[0] if rates else ()) if all(name in each for each in rates)]
    dev_wer = {name: mean(each[name] for each in rates) for name in names}
    results = pool_folds(config, folds, by_fold, fusion)
    with writing(directory):
        if len(folds) > 1:
            write_json(directory / "training.json", {"dev_wer": dev_wer, "fusion": fusion})
        save_settings("train", config, directory)
        results.write(directory)
        print_wer_table(results)
        print(f"Report: {write_report(directory)}")
    return dev_wer.get(fusion, math.nan)


def build_evaluator(config: DictConfig, streams: Mapping[str, Stream], base: Condition) -> Evaluator:
    """`base` is the first condition, and its corruptions are applied before those of every other."""
    check_applicable(base.corruptions, streams)
    conditions = expand(plain(config.conditions), instantiate, base)
    return Evaluator(
        applicable(conditions, streams),
        feature_cache(config),
        None if config.methods is None else listed(config.methods),
        listed(config.oracle.fusions),
        listed(config.oracle.weights),
        config.data.workers,
        config.seed,
        config.data.batch_frames,
        adapt=config.adapt,
    )


def pool_folds(
    config: DictConfig, folds: Sequence[Fold], by_fold: Sequence[Sequence[ConditionResult]], fusion: str
) -> Results:
    """The folds' results as one. The main method is `report.main` if that was tested, or else `fusion`."""
    pooled = [reduce(operator.add, same) for same in zip(*by_fold, strict=True)]
    methods = list(pooled[0].hypotheses)
    if dropped := sorted({method for own in by_fold for method in own[0].hypotheses} - set(methods)):
        log.warning("Left out of the results, as not every fold's model has them: %s", ", ".join(dropped))
    if not methods:
        raise InputError("the folds' models have no stream in common")
    if config.report.main is not None and config.report.main not in methods:
        log.warning("report.main is %r, which is none of the methods: %s", config.report.main, ", ".join(methods))
    main = next(name for name in (config.report.main, fusion, *methods) if name in methods)
    clips = [clip_record(each, fold.name) for fold in folds for each in fold.test]
    labels = {name: str(label) for name, label in config.report.labels.items()}
    results = Results(str(config.report.title), main, clips, pooled, labels)
    if len({results.label(method) for method in methods}) < len(methods):
        raise InputError(f"report.labels gives two methods the same name: {labels}")
    return results


def _check_methods(recipe: Recipe | Adaptation, methods: Sequence[str]) -> None:
    possible = recipe.possible_fusions()
    if possible is not None and (unknown := [name for name in methods if name not in possible]):
        raise InputError(f"methods: training makes no fusion {unknown[0]!r}; choose from {', '.join(possible)}")


def _with_dev(fold: Fold, seed: int) -> Fold:
    """An oracle needs clips that the model never learns from, and training would end on those that it holds out."""
    if fold.dev:
        return fold
    train, dev = hold_out([Example(each) for each in fold.train], seed)
    return replace(fold, train=[each.utterance for each in train], dev=[each.utterance for each in dev])


def _finished(directory: Path, digests: Mapping[Path, str], overwrite: bool) -> set[Path]:
    """The folders that hold their model already. Any other model that is in the way stops the run."""
    finished = {folder for folder, digest in digests.items() if _is_trained(folder, digest)}
    for folder in dict.fromkeys([directory, directory / "folds" / "1", *digests]):
        if folder not in finished:
            _check_free(folder, overwrite)
    return finished


def _is_trained(folder: Path, digest: str) -> bool:
    try:
        summary: Any = read_json(folder / "training.json")
    except InputError:
        return False
    return summary.get("digest") == digest and (folder / "model" / "config.json").is_file()


def _check_free(folder: Path, overwrite: bool) -> None:
    if (folder / "model" / "config.json").is_file() and not overwrite:
        advice = "choose another output_dir, or set overwrite=true"
        raise InputError(f"{folder / 'model'}: was trained with other settings, data or code; {advice}")
    check_destination(folder / "model", overwrite)
