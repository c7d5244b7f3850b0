"""The job of `avsr evaluate`."""

from dataclasses import replace
from pathlib import Path

from omegaconf import DictConfig

from avsr_torch.errors import InputError, writing
from avsr_torch.evaluation.experiments.conditions import Condition
from avsr_torch.evaluation.experiments.fingerprints import fingerprint, model_fingerprint
from avsr_torch.evaluation.experiments.results import Results
from avsr_torch.evaluation.reports.console import print_wer, print_wer_table
from avsr_torch.evaluation.reports.page import write_report
from avsr_torch.jobs import datasets
from avsr_torch.jobs.config import instantiate, user_classes
from avsr_torch.jobs.experiment import build_evaluator, pool_folds
from avsr_torch.jobs.records import save_settings
from avsr_torch.jobs.runners import testing_runner
from avsr_torch.recognition import Recognizer
from avsr_torch.recognition.loading import with_language
from avsr_torch.recognition.recognizer import checked_nbest
from avsr_torch.training.running import ranks
from avsr_torch.training.running.output_lock import locked

_LANGUAGE = ("pronunciations", "grammar", "lm")


def evaluate(config: DictConfig, directory: Path) -> float:
    """Write `metrics.json`, `hypotheses.csv` and, for several conditions, a report. Returns the word error rate."""
    saved, classes = Path(str(config.model_dir)), user_classes(config)
    model = Recognizer.load(saved, classes)
    if config.threshold is not None:
        model.threshold = config.threshold
    if config.lm is not None and config.grammar is not None:
        raise InputError("give either grammar or lm, not both")
    files = {name: None if config[name] is None else Path(str(config[name])) for name in _LANGUAGE}
    model = with_language(model, **files, lm_weight=config.lm_weight, without_lm="lm_weight needs lm")
    fusion = config.fusion or model.default_fusion
    model.fusion(fusion)
    evaluator = build_evaluator(config, model.streams, Condition.of(instantiate(config.corruption)))
    evaluator = replace(evaluator, nbest=checked_nbest(config.nbest))
    if not config.conditions and evaluator.methods is None:
        evaluator = replace(evaluator, methods=[fusion])
    parts = ("dev", "test") if evaluator.oracles else ("test",)
    fold = datasets.splits(config.data, parts, grammar=model.constraint).without_test_overlap()
    digest = model_fingerprint(saved, classes)
    decoding = (
        fingerprint(digest, _language(config, model), config.threshold, config.nbest) if config.conditions else None
    )
    with locked(directory):
        by_condition = evaluator.run(model, fold, testing_runner(config, directory), decoding)
        results = replace(pool_folds(config, [fold], [by_condition], fusion), model=digest)
        return ranks.first(lambda: _write_results(config, results, directory))


def _language(config: DictConfig, model: Recognizer) -> object:
    """What tells the words and their order from the model's own."""
    grammar = None if config.grammar is None else model.grammar.to_dict()
    return grammar, datasets.digest_of(config.lm), datasets.digest_of(config.pronunciations), config.lm_weight


def _write_results(config: DictConfig, results: Results, directory: Path) -> float:
    with writing(directory):
        save_settings("evaluate", config, directory)
        results.write(directory)
    if len(results.metrics) > 1:
        print_wer_table(results)
        print(f"Report: {write_report(directory)}")
    else:
        print_wer(results)
    return float(results.metrics[results.by_condition[0].name, results.main]["wer"])
