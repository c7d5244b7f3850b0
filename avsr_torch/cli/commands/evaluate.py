"""`avsr evaluate`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from omegaconf import DictConfig

from avsr_torch.errors import writing
from avsr_torch.evaluation.experiments.conditions import Condition
from avsr_torch.evaluation.experiments.fingerprints import fingerprint, model_fingerprint
from avsr_torch.evaluation.experiments.results import Results
from avsr_torch.jobs import config as jobs
from avsr_torch.jobs import datasets
from avsr_torch.jobs.experiment import build_bench, conclude, gather
from avsr_torch.jobs.launch import launch
from avsr_torch.jobs.records import keep_record
from avsr_torch.jobs.runners import testing_runner
from avsr_torch.recognition import Recognizer
from avsr_torch.training.running import ranks
from avsr_torch.training.running.output_lock import locked


def run(overrides: Sequence[str]) -> int:
    return launch("evaluate", measure, overrides)


def measure(config: DictConfig, directory: Path) -> float:
    """Write `metrics.json`, `hypotheses.csv` and, for several conditions, a report. Returns the word error rate."""
    saved, classes = Path(str(config.model_dir)), jobs.classes(config)
    model = Recognizer.load(saved, classes)
    if config.threshold is not None:
        model.threshold = config.threshold
    if config.grammar is not None:
        model = model.with_grammar(str(config.grammar))
    fusion = config.fusion or model.default_fusion
    model.fusion(fusion)
    bench = build_bench(config, model.streams, Condition.of(jobs.instantiate(config.corruption)))
    if not config.conditions and bench.methods is None:
        bench = replace(bench, methods=[fusion])
    parts = ("dev", "test") if bench.oracles else ("test",)
    fold = datasets.splits(config.data, parts, grammar=model.grammar).sealed()
    digest = model_fingerprint(saved, classes)
    decoding = fingerprint(digest, model.grammar.to_dict(), config.threshold) if config.conditions else None
    with locked(directory):
        trials = bench.run(model, fold, testing_runner(config, directory), decoding)
        results = replace(gather(config, [fold], [trials], fusion), model=digest)
        return ranks.first(lambda: _tell(config, results, directory))


def _tell(config: DictConfig, results: Results, directory: Path) -> float:
    with writing(directory):
        keep_record("evaluate", config, directory)
        results.write(directory)
    metrics = results.metrics[results.trials[0].name, results.main]
    if len(results.metrics) > 1:
        conclude(results, directory)
    else:
        low, high = metrics["confidence_interval"]
        print(
            f"{results.main}: WER {metrics['wer']:.2%} (95% interval {low:.2%} to {high:.2%}); "
            f"{metrics['words']} words, {metrics['substitutions']} substituted, {metrics['deletions']} deleted, "
            f"{metrics['insertions']} inserted; {metrics['rejected']:.1%} of the clips would be rejected"
        )
    return float(metrics["wer"])
