"""`avsr demo`: a synthetic corpus, through the same training, testing and report as real recordings."""

import json
import logging
import tempfile
from pathlib import Path

from avsr_torch.data.synthetic import FACE, write_corpus
from avsr_torch.errors import InputError
from avsr_torch.jobs.config import compose
from avsr_torch.jobs.train import train

log = logging.getLogger(__name__)


def run_demo(out: Path | None) -> None:
    if out is not None and out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out}: already exists; choose a new folder")
    directory = out or Path(tempfile.mkdtemp(prefix="avsr-demo-"))
    log.info("Drawing a synthetic corpus of talking faces in %s", directory / "corpus")
    train_csv, dev_csv, test_csv, grammar = write_corpus(directory / "corpus")
    places = [f"face.locator.{part}={json.dumps(place)}" for part, place in FACE.items()]
    config = compose(["data.train=null", "conditions=demo", "face=fixed", *places])
    config.data.train, config.data.dev, config.data.test = str(train_csv), str(dev_csv), str(test_csv)
    config.grammar, config.output_dir = str(grammar), str(directory)
    config.report.title = "Demo on synthetic clips, which says nothing about real speech"
    with tempfile.TemporaryDirectory(prefix="avsr-demo-cache-") as config.cache_dir:
        train(config, directory)
    print("The faces and voices are generated. These figures say nothing about real speech.")
