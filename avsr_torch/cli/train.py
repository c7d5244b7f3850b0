"""`avsr train`."""

import json
import logging
import math
from collections.abc import Sequence
from pathlib import Path

from omegaconf import DictConfig

from avsr_torch.cli import jobs
from avsr_torch.errors import InputError
from avsr_torch.language import Grammar
from avsr_torch.recognition.storage import check_destination
from avsr_torch.training.curves import plot_curves
from avsr_torch.training.passes import Runner
from avsr_torch.training.recipe import Recipe, media_of
from avsr_torch.training.selection import listing

log = logging.getLogger(__name__)


def run(overrides: Sequence[str]) -> int:
    return jobs.launch("train", train, overrides)


def train(config: DictConfig, directory: Path) -> float:
    """Write `directory/model`, and return its word error rate on the held-out clips."""
    check_destination(directory / "model", config.overwrite)
    data = config.data
    utterances = jobs.utterances(data.train, data.speaker)
    dev = None if data.dev is None else jobs.utterances(data.dev, data.speaker)
    names = sorted(media_of(utterances)) if config.streams is None else config.streams
    names = [names] if isinstance(names, str) else list(names)
    if not names or not set(names) <= {"audio", "video"}:
        raise InputError(f"streams must list audio, video or both, got {names}")
    log.info("Streams: %s", ", ".join(names))
    recipe = Recipe(
        streams={name: jobs.instantiate(config[name]) for name in names},
        settings=jobs.instantiate(config.model),
        rules=jobs.instantiate(config.rules),
        stages=[stage for stage in jobs.instantiate(config.stages).values() if stage is not None],
        fusion=config.fusion,
        grammar=None if config.grammar is None else Grammar.read(str(config.grammar)),
        seed=config.seed,
    )
    runner = Runner(directory, **config.trainer)
    trained = recipe.train(utterances, dev, runner, jobs.feature_cache(config), data.workers)

    trained.model.save(directory / "model", config.overwrite)
    jobs.keep_config(config, directory / "train.yaml")
    plot_curves(runner.history, directory / "curves.png")
    summary = {"dev_wer": trained.dev_wer, "fusion": trained.model.default_fusion, "skipped": trained.skipped}
    (directory / "training.json").write_text(json.dumps(summary, indent=2) + "\n", encoding="utf-8")
    if trained.skipped:
        log.warning(listing(f"Skipped {len(trained.skipped)} of the clips", trained.skipped))
    if trained.dev_wer:
        log.info("Held-out WER: %s", ", ".join(f"{name} {wer:.1%}" for name, wer in trained.dev_wer.items()))
    log.info("Saved %s", directory / "model")
    return trained.dev_wer.get(trained.model.default_fusion, math.nan)
