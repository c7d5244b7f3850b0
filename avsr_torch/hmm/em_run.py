"""EM from one start, accelerated by momentum."""

import copy
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Self

from torch import Tensor

from avsr_torch.hmm.em_corpus import Batch
from avsr_torch.hmm.em_steps import Totals, expect, maximize

if TYPE_CHECKING:
    from avsr_torch.hmm.model import HMM

# The first updates are long and change direction, so there is no trend to follow yet.
_PLAIN_UPDATES = 3
# One small gain may only mean that the momentum has just been dropped, so convergence is judged over several.
_WINDOW = 3


class Run:
    """Runs EM from the model's present parameters, which it changes in place.

    Where states overlap, plain EM creeps in one direction for hundreds of iterations. So each M-step is given
    statistics extrapolated along their last change, further the longer the likelihood has risen (Nesterov's momentum,
    restarted). Moving the statistics, not the parameters, leaves floors and normalisation to the emissions' `update`.
    """

    def __init__(self, model: "HMM", batches: list[Batch], options: Mapping[str, float]) -> None:
        self.model, self.batches, self.options = model, batches, options
        self.totals = self._previous = expect(model, batches)
        self.history = [self.totals.log_likelihood]
        self.floored = 0  # variances, in the last update
        self._streak = 0  # updates since the momentum was last dropped

    def converged(self, tolerance: float) -> bool:
        return len(self.history) > _WINDOW and abs(self.history[-1] - self.history[-1 - _WINDOW]) < tolerance

    def climb(self, iterations: int, tolerance: float) -> Self:
        """Go on until converged, or until the history has `iterations` entries."""
        while len(self.history) < iterations and not self.converged(tolerance):
            found = self._step_with_momentum() if self._streak and len(self.history) > _PLAIN_UPDATES else None
            if found is None:
                self._streak = 0
                self.update()
                found = expect(self.model, self.batches)
            self._previous, self.totals = self.totals, found
            self._streak += 1
            self.history.append(found.log_likelihood)
        return self

    def update(self) -> None:
        """A plain M-step. It gets a copy, in case the emissions write into their statistics."""
        totals = self.totals._replace(statistics={name: 1 * x for name, x in self.totals.statistics.items()})
        self.floored = maximize(self.model, totals, self.options)

    def _step_with_momentum(self) -> Totals | None:
        """Return the next E-step, or None if the model got worse and needs a plain update instead."""
        now, before, momentum = self.totals, self._previous, self._streak / (self._streak + 2)
        ahead = now._replace(
            arc_counts=_extrapolated(now.arc_counts, before.arc_counts, momentum),
            initial_counts=_extrapolated(now.initial_counts, before.initial_counts, momentum),
            statistics={
                name: _extrapolated(x, before.statistics[name], momentum) for name, x in now.statistics.items()
            },
        )
        emissions = copy.deepcopy(self.model.emissions.state_dict())
        # Extrapolated statistics can imply a negative variance. Any other error recurs in a plain step.
        with suppress(ValueError, RuntimeError):
            self.floored = maximize(self.model, ahead, self.options)
            found = expect(self.model, self.batches)
            if found.log_likelihood >= now.log_likelihood and found.skipped == now.skipped:
                return found
        self.model.emissions.load_state_dict(emissions)
        return None


def _extrapolated(now: Tensor, before: Tensor, momentum: float) -> Tensor:
    """Entries that would change sign stay as they are, so that counts stay positive."""
    if not isinstance(now, Tensor) or not now.is_floating_point():
        return now
    ahead = now + momentum * (now - before)
    return ahead.where(ahead * now > 0, now)
