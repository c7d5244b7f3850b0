"""`avsr demo`: a synthetic corpus, through the same training and evaluation as real recordings."""

import json
import logging
import tempfile
from contextlib import ExitStack
from pathlib import Path

from hydra import compose, initialize_config_module
from rich.console import Console
from rich.table import Column, Table
from torch import nn

from avsr_torch.cli import jobs
from avsr_torch.cli.train import train
from avsr_torch.data.corruption import Blur, WhiteNoise
from avsr_torch.data.manifest import read_manifest
from avsr_torch.data.synthetic import FACE, write_corpus
from avsr_torch.errors import InputError
from avsr_torch.evaluation.testing import evaluate
from avsr_torch.recognition import Recognizer
from avsr_torch.training.passes import Runner

log = logging.getLogger(__name__)

_CONDITIONS: dict[str, list[nn.Module]] = {
    "clean": [],
    "white noise, 10 dB": [WhiteNoise(10)],
    "white noise, -5 dB": [WhiteNoise(-5)],
    "blur, 6 px": [Blur(6)],
}


def run(out: Path | None) -> int:
    if out is not None and out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out}: already exists; choose a new folder")
    with ExitStack() as stack:
        directory = out or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="avsr-demo-")))
        log.info("Drawing a synthetic corpus of talking faces in %s", directory / "corpus")
        train_csv, dev_csv, test_csv, grammar = write_corpus(directory / "corpus")
        with initialize_config_module("avsr_torch.conf", version_base="1.3"):
            places = [f"face.locator.{part}={json.dumps(place)}" for part, place in FACE.items()]
            config = compose("train", ["face=fixed", *places])
        config.data.train, config.data.dev, config.grammar = str(train_csv), str(dev_csv), str(grammar)
        config.output_dir, config.cache_dir = str(directory), str(directory / "cache")
        train(config, directory)

        model, test = Recognizer.load(directory / "model"), read_manifest(test_csv)
        columns = [Column(name, justify="right") for name in model.fusions]
        table = Table("condition", *columns, title=f"Word error rate in %, on {len(test)} synthetic clips")
        for condition, corruptions in _CONDITIONS.items():
            log.info("Testing: %s", condition)
            outcomes = evaluate(
                model, test, list(model.fusions), Runner(directory), jobs.feature_cache(config), corruptions
            )
            table.add_row(condition, *(f"{100 * outcome.metrics['wer']:.1f}" for outcome in outcomes.values()))
    Console().print(table)
    print("The faces and voices are generated. These figures say nothing about real speech.")
    return 0
