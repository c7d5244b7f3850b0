"""`avsr evaluate`."""

from collections.abc import Sequence
from pathlib import Path

from omegaconf import DictConfig

from avsr_torch.cli import jobs
from avsr_torch.evaluation.testing import evaluate
from avsr_torch.recognition import Recognizer
from avsr_torch.training.passes import Runner


def run(overrides: Sequence[str]) -> int:
    return jobs.launch("evaluate", measure, overrides)


def measure(config: DictConfig, directory: Path) -> float:
    """Write `metrics.json` and `hypotheses.csv` to `directory`, and return the word error rate."""
    model = Recognizer.load(str(config.model_dir))
    fusion = config.fusion or model.default_fusion
    outcome = evaluate(
        model,
        jobs.utterances(config.data.test, config.data.speaker),
        [fusion],
        Runner(directory, **config.trainer),
        jobs.feature_cache(config),
        list(jobs.instantiate(config.corruption).values()),
        config.data.workers,
        config.seed,
    )[fusion]
    outcome.write(directory)
    jobs.keep_config(config, directory / "evaluate.yaml")
    metrics = outcome.metrics
    low, high = metrics["confidence_interval"]
    print(
        f"{fusion}: WER {metrics['wer']:.2%} (95% interval {low:.2%} to {high:.2%}); {metrics['words']} words, "
        f"{metrics['substitutions']} substituted, {metrics['deletions']} deleted, {metrics['insertions']} inserted"
    )
    return float(metrics["wer"])
