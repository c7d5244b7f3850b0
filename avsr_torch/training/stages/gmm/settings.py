"""The settings of the Gaussian mixtures."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from avsr_torch.errors import InputError
from avsr_torch.language import WordModels
from avsr_torch.training.stages.subwords.settings import SubwordSettings

MOST_STATES = 32
"""Of a word whose duration sets its number of states."""

_FIRST_STATES = 6  # of each word, until its duration is known


@dataclass(frozen=True)
class GmmSettings:
    """See `conf/model/gmm.yaml`."""

    states: int | None
    frames_per_state: float
    silence_states: int
    skips: bool
    mixtures: int | None
    method: str
    flat_start_iterations: int
    iterations: int
    joint_iterations: int
    variance_floor: float
    prior_count: float
    concatenate: bool
    joint_alignment: bool = False
    subwords: SubwordSettings = field(default_factory=SubwordSettings)

    def __post_init__(self) -> None:
        if self.method not in ("baum_welch", "viterbi"):
            raise InputError(f"model.method must be baum_welch or viterbi, got {self.method!r}")
        counts = {"states": 1, "mixtures": 1, "flat_start_iterations": 1, "iterations": 1}
        for name, least in (counts | {"silence_states": 0, "joint_iterations": 0}).items():
            value = getattr(self, name)
            if not (type(value) is int and value >= least) and not (value is None and name in ("states", "mixtures")):
                raise InputError(f"model.{name} must be a whole number from {least} up, got {value!r}")
        for name in ("frames_per_state", "variance_floor"):
            if not getattr(self, name) > 0:
                raise InputError(f"model.{name} must be above 0, got {getattr(self, name)!r}")
        if not self.prior_count >= 0:
            raise InputError(f"model.prior_count must be 0 or more, got {self.prior_count!r}")

    def first_words(self, vocabulary: Sequence[str]) -> WordModels:
        return WordModels(dict.fromkeys(vocabulary, self.states or _FIRST_STATES), self.silence_states, self.skips)

    def most_columns(self, vocabulary: Sequence[str]) -> int:
        return len(vocabulary) * (self.states or MOST_STATES) + self.silence_states
