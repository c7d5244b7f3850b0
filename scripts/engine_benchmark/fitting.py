"""Whole fits: the likelihood that `HMM.fit` reaches by default, and the CPU time that hmmlearn takes to reach it."""

import logging
import time
import warnings
from functools import partial
from statistics import mean

import numpy as np
import torch

from avsr_torch import HMM
from avsr_torch.emissions import Categorical, GaussianMixture

_OUR_SEEDS = 5
_PEER_STARTS = 10
_SAME_LIKELIHOOD = 0.5  # nats, over all the data


def markdown():
    header = ["Data", "B x T x S", "log p", "Over hmmlearn's best", "avsr-torch, ms"]
    header += ["Ratio, `log`", "Ratio, `scaling`", "Ratio to ten starts"]
    lines = [header, ["---"] * 2 + ["---:"] * (len(header) - 2)]
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        lines += [_row(*problem) for problem in _problems()]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _problems():
    """Each is a name, features, and what makes our blank emissions and hmmlearn's blank model."""
    from hmmlearn.hmm import CategoricalHMM, GaussianHMM

    dice = {
        "five-sided dice": ([[0.96, 0.04], [0.08, 0.92]], [[0.2] * 5, [0.5] + [0.125] * 4], 10_000),
        "dishonest casino": ([[0.95, 0.05], [0.1, 0.9]], [[1 / 6] * 6, [0.1] * 5 + [0.5]], 15_000),
    }
    for name, (transitions, faces, frames) in dice.items():
        source = HMM(Categorical(2, len(faces[0])))
        source.assign(transitions, initial=[1, 0])
        source.emissions.assign(faces)
        torch.manual_seed(0)
        rolls = source.sample(frames).features
        yield name, rolls, partial(Categorical, 2, len(faces[0])), partial(CategoricalHMM, 2, n_iter=1000)

    torch.manual_seed(0)
    source = HMM(GaussianMixture(8, 6))
    source.assign(0.9 * torch.eye(8) + 0.1 / 8)
    source.emissions.assign(means=0.7 * torch.randn(8, 6))
    features = source.sample(1000, batch_size=10).features
    yield "overlapping Gaussians", features, partial(GaussianMixture, 8, 6), partial(GaussianHMM, 8, n_iter=1000)

    # The model, the seed and the settings of the example "Using AIC and BIC for Model Selection".
    peer = GaussianHMM(4)
    peer.startprob_, peer.n_features = np.full(4, 0.25), 1
    peer.transmat_ = np.array([[3, 4, 2, 1], [1, 2, 3, 4], [5, 2, 1, 2], [2.5] * 4]) / 10
    peer.means_, peer.covars_ = 2.5 * np.arange(-1, 3)[:, None], np.full((4, 1), 0.5)
    features = torch.tensor(peer.sample(1000, random_state=546)[0], dtype=torch.float32)[None]
    for size in range(2, 7):
        theirs = partial(GaussianHMM, size, n_iter=200, tol=1e-4)
        yield "model selection", features, partial(GaussianMixture, size, 1), theirs


def _row(name, features, emissions, peer):
    HMM(emissions()).fit(features, iterations=2)  # leaves out compilation
    totals, times = [], []
    for seed in range(_OUR_SEEDS):
        torch.manual_seed(seed)
        model, start = HMM(emissions()), time.process_time()
        model.fit(features)
        times.append(time.process_time() - start)
        totals.append(model(features).sum().item())
    worst, seconds = min(totals), mean(times)
    runs = {kind: _peer_runs(peer, features, kind) for kind in ("log", "scaling")}
    best = max(history[-1] for history, _ in runs["log"])
    target = min(worst, best) - _SAME_LIKELIHOOD
    ratios = [_seconds_to_reach(target, each) / seconds for each in runs.values()]
    ratios.append(sum(taken for _, taken in runs["log"]) / seconds)
    size = f"{len(features)} x {features.shape[1]:,} x {model.num_states}"
    figures = [f"{worst:,.1f}", f"{worst - best:+.1f}", f"{1000 * seconds:,.0f}"]
    return [name, size, *figures, *(f"{ratio:.1f}x" for ratio in ratios)]


def _peer_runs(peer, features, implementation):
    """The log-likelihoods and the seconds of each of hmmlearn's starts."""
    batch, frames = features.shape[:2]
    column = features.reshape(batch * frames, -1)
    column = (column.double() if column.is_floating_point() else column).numpy()
    runs = []
    for seed in range(_PEER_STARTS):
        model, start = peer(random_state=seed, implementation=implementation), time.process_time()
        model.fit(column, [frames] * batch)
        runs.append((np.array(model.monitor_.history), time.process_time() - start))
    return runs


def _seconds_to_reach(target, runs):
    """The expected time of restarting until a run passes `target`, if that run were stopped at that moment."""
    spent, successes = 0.0, 0
    for history, seconds in runs:
        passed = np.flatnonzero(history >= target)
        spent += seconds * (passed[0] + 1) / len(history) if len(passed) else seconds
        successes += len(passed) > 0
    return spent / max(successes, 1)
