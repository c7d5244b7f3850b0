"""What the stages after the Gaussian mixtures work on."""

from dataclasses import dataclass, field
from typing import NamedTuple

from torch import nn

from avsr_torch.recognition import Recognizer
from avsr_torch.training.data.copies import Copy
from avsr_torch.training.data.corpus import Corpus, Example
from avsr_torch.training.running.runner import Runner
from avsr_torch.training.stages.cross_fitting import CrossFitting
from avsr_torch.training.stages.gmm.stage import GmmSettings


class Fold(NamedTuple):
    """A stand-in for the emission model `name`, and copies of the training clips that it has not learned from."""

    name: str
    emissions: nn.Module
    copies: list[Copy]


@dataclass
class Context:
    """A stage is a callable that takes this, and changes `model`: it may add fusions, or replace emission models."""

    model: Recognizer
    corpus: Corpus  # reads the model's streams; a stage that replaces those replaces this too
    train: list[Example]
    dev: list[Example]  # clips that no emission model has learned from; may be empty
    runner: Runner
    settings: GmmSettings
    seed: int
    cross_fitting: CrossFitting  # a fusion that is fitted to `dev` is added through this
    learns_dev: bool = False  # whether `dev` is a part of the training set, to be learned from after the last stage
    with_dev: dict[str, nn.Module] = field(default_factory=dict)  # emission models to put in place then
    folds: list[Fold] = field(default_factory=list)
