"""`HMM.fit`: where EM starts, and which of its runs is kept."""

import copy
from collections.abc import Mapping
from typing import TYPE_CHECKING

import torch

from avsr_torch.hmm.em_corpus import Corpus
from avsr_torch.hmm.em_report import FitReport, diagnose, diagnose_equal_states, equal_states
from avsr_torch.hmm.em_run import Run
from avsr_torch.hmm.protocols import InitializableEmissions, implements

if TYPE_CHECKING:
    from avsr_torch.hmm.model import HMM

# A trial is short, since it only ranks the starting points.
_TRIAL_ITERATIONS = 20
_TRIAL_TOLERANCE = 1e-4
_RARE_STATE_PENALTY = 6.0  # nats, on every arc into the state


def initialize(model: "HMM", corpus: Corpus, sticky: bool = True) -> None:
    """Start the emissions, and the transitions unless they have been set. `sticky` expects states to last."""
    in_order = not model.allowed_arcs.tril(-1).any()
    frames, states = corpus.frames, corpus.known_states(in_order)
    if corpus.seen is not None:
        frames, states = frames[corpus.seen], states[corpus.seen]
    model.emissions.initialize(frames, states)
    if model.transition_logits.any():
        return
    others = (model.allowed_arcs.sum(1) - 1).clamp(min=1)
    if in_order:  # the last state's self-loop costs nothing, so the others must expect an even share of the frames
        stay_odds = others * (corpus.lengths.float().mean() / model.num_states - 1).clamp(min=1)
    else:
        stay_odds = 4 * others if sticky else torch.full_like(model.initial_logits, 0.5)
    model.transition_logits.diagonal().copy_(stay_odds.log())


def fit(
    model: "HMM", corpus: Corpus, iterations: int, tolerance: float, starts: int, options: Mapping[str, float]
) -> FitReport:
    batches = corpus.batches()

    def trial() -> Run:
        return Run(model, batches, options).climb(min(iterations, _TRIAL_ITERATIONS), max(tolerance, _TRIAL_TOLERANCE))

    def find_equal_states() -> list[list[int]]:
        return equal_states(model.scores(batches[0].features, batches[0].lengths).flatten(0, 1))

    untrained = not any(x.any() for x in model.emissions.parameters())
    if untrained and implements(model.emissions, InitializableEmissions):
        model.scores(batches[0].features)  # a wrong shape is best reported as the caller gave it
        blank, trials = copy.deepcopy(model.state_dict()), []
        for start in range(starts):
            model.load_state_dict(blank)
            initialize(model, corpus, sticky=start % 2 == 0)
            equal = find_equal_states()
            trials.append((trial(), copy.deepcopy(model.state_dict()), equal))
        run, parameters, equal = max(trials, key=lambda each: each[0].history[-1])
        model.load_state_dict(parameters)
        run.climb(iterations, tolerance)
        # Every start shares the frames out about evenly, and so misses optima in which one state is small. A state
        # that is made rare keeps only the frames that suit it best, and EM regrows it from those.
        for state in torch.randperm(model.num_states)[: starts // 2] if run.converged(tolerance) else []:
            parameters = copy.deepcopy(model.state_dict())
            model.transition_logits[:, state] -= _RARE_STATE_PENALTY
            rival = trial()
            if rival.history[-1] > run.history[-1] + _TRIAL_TOLERANCE:
                run = rival.climb(iterations, tolerance)
            else:
                model.load_state_dict(parameters)
    else:
        equal = find_equal_states()
        run = Run(model, batches, options).climb(iterations, tolerance)
    if not run.converged(tolerance):
        run.update()
    totals = run.totals
    diagnostics = diagnose(run.history, totals.skipped, totals.arc_counts, totals.initial_counts, model.allowed_arcs)
    # Warn only of states that both start and end equal: labels or topology may separate them, and data may merge them.
    if equal and len(run.history) > 1 and corpus.labels is None:
        diagnostics += diagnose_equal_states(equal, find_equal_states())
    return FitReport(run.history, run.converged(tolerance), totals.skipped, diagnostics, run.floored)
