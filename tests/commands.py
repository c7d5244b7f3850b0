"""Runs `avsr` in this process, as a shell would."""

import json
from pathlib import Path
from typing import NamedTuple

from avsr_torch.cli.main import main
from avsr_torch.data.synthetic import FACE
from avsr_torch.data.synthetic.speech import PRONUNCIATIONS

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
    def phones(self):
        """The overrides for models of phones, with the training clips shared between two speakers."""
        folder, (header, *rows) = self.train.parent, self.train.read_text().splitlines()
        (folder / "two.csv").write_text("\n".join([header, *(f"{row}{number % 2}" for number, row in enumerate(rows))]))
        (folder / "words.dict").write_text("".join(f"{word} {units}\n" for word, units in PRONUNCIATIONS.items()))
        return [*self.overrides, f"data.train={folder}/two.csv", f"pronunciations={folder}/words.dict"]

    @property
    def files(self):
        return [f"data.train={self.train}", f"data.dev={self.dev}", f"grammar={self.grammar}"]


def avsr(*arguments):
    """The exit status, or the message that the command stopped with."""
    try:
        return main([str(argument) for argument in arguments])
    except SystemExit as stop:
        return stop.code
