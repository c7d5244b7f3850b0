"""Runs `avsr` in this process, as a shell would."""

import json
from pathlib import Path
from typing import NamedTuple

from avsr_torch.cli.main import main
from avsr_torch.data.synthetic import FACE

DRAWN_FACE = ["face=fixed", *(f"face.locator.{part}={json.dumps(place)}" for part, place in FACE.items())]
QUICK = ["data.workers=0", "model.flat_start_iterations=4", "model.iterations=2", "stages.noise=null"]


class SyntheticCorpus(NamedTuple):
    train: Path
    dev: Path
    test: Path
    grammar: Path

    @property
    def overrides(self):
        return [*self.files, *DRAWN_FACE, *QUICK, "stages.weighting.copies=16"]

    @property
    def files(self):
        return [f"data.train={self.train}", f"data.dev={self.dev}", f"grammar={self.grammar}"]


def avsr(*arguments):
    """The exit status, or the message that the command stopped with."""
    try:
        return main([str(argument) for argument in arguments])
    except SystemExit as stop:
        return stop.code
