"""The cases of training: CTC with its gradient, and one iteration of EM with Gaussian mixtures."""

import copy
import logging
import warnings
from functools import cache, partial

import torch
from torch.nn.functional import ctc_loss

from avsr_torch import hmm
from avsr_torch.emissions import GaussianMixture
from engine_benchmark.measure import OURS, Case, Contender


def training_cases(device):
    yield "training", "CTC, 30 letters", partial(_ctc, 32, 300, 60, 30, device)
    yield "training", "CTC, short", partial(_ctc, 64, 75, 25, 30, device)
    yield "training", "CTC, tiny", partial(_ctc, 8, 50, 10, 30, device)
    yield "training", "CTC, 1,000 tokens", partial(_ctc, 32, 200, 40, 1000, device)
    yield "training", "EM, 4 Gaussians", partial(_em, 64, 300, 16, 4, 30, device)
    yield "training", "EM, 2 Gaussians", partial(_em, 20, 1000, 5, 2, 13, device)


def _ctc(batch, frames, tokens, vocabulary, device):
    """Ragged in frames and in tokens. Each side has the scores in its own layout, and ours builds its graphs."""
    log_probs = torch.randn(batch, frames, vocabulary, device=device).log_softmax(2)
    targets = torch.randint(1, vocabulary, (batch, tokens), device=device)
    lengths, counts = (torch.linspace(0.75 * most, most, batch).long() for most in (frames, tokens))

    def ours():
        scores = log_probs.clone().requires_grad_()

        def run():
            loss = -hmm.log_likelihood(scores, hmm.topologies.ctc(targets, counts), lengths).sum()
            return loss, torch.autograd.grad(loss, scores)[0]

        return Contender(run)

    def theirs(dtype=torch.float32):
        scores = log_probs.transpose(0, 1).to(dtype, memory_format=torch.contiguous_format, copy=True).requires_grad_()

        def run():
            loss = ctc_loss(scores, targets, lengths, counts, reduction="sum")
            return loss, torch.autograd.grad(loss, scores)[0]

        # torch's gradient has the softmax's part in it already.
        inside = (torch.arange(frames)[:, None] < lengths[:, None, None]).to(device)
        return Contender(run, lambda result: (result[0], result[1].transpose(0, 1) - log_probs.exp() * inside))

    oracle = theirs(torch.float64)
    loss, gradient = oracle.answer(oracle.run())

    def agrees(answer):
        return torch.allclose(answer[0].double(), loss) and torch.allclose(answer[1].double(), gradient, atol=1e-3)

    size = f"{batch} x {frames} x {2 * tokens + 1}"
    yield Case(size, "graphs, loss, backward", {OURS: ours, "ctc_loss": theirs}, agrees)


def _em(batch, frames, states, mixtures, dim, device):
    """An ergodic model with diagonal covariances. Each answer is the means after one iteration."""
    start = hmm.HMM(GaussianMixture(states, dim, mixtures)).requires_grad_(False)
    start.assign((0.9 * torch.eye(states) + 0.1 / states), torch.full((states,), 1 / states))
    start.emissions.assign(means=0.5 * torch.randn(states, mixtures, dim))
    features = start.sample(frames, batch).features
    start.emissions.means += 0.2 * torch.randn(states, mixtures, dim)

    def ours():
        model, data = copy.deepcopy(start).to(device), features.to(device)

        def run():
            with warnings.catch_warnings(action="ignore"):
                model.fit(data, iterations=1)
            return model.emissions.means.clone()

        return Contender(run)

    @cache
    def expected():
        return torch.as_tensor(_hmmlearn_em(start, features).run())

    contenders = {OURS: ours, "pomegranate": partial(_pomegranate_em, start, features.to(device))}
    if device.type == "cpu":
        contenders["hmmlearn"] = partial(_hmmlearn_em, start, features)

    def agrees(means):
        return torch.allclose(torch.as_tensor(means).cpu().double(), expected(), atol=1e-3)

    yield Case(f"{batch} x {frames:,} x {states}", f"one iteration, {dim} features", contenders, agrees)


def _hmmlearn_em(start, features):
    from hmmlearn.hmm import GMMHMM

    class Started(GMMHMM):
        def _init(self, *_):
            """Skip the k-means that would run, and be thrown away, on every `fit`."""
            self.n_features = features.shape[2]
            self._init_covar_priors()
            self._fix_priors_shape()

    def rows(probabilities):
        return (probabilities.double() / probabilities.double().sum(-1, keepdim=True)).numpy()

    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    emissions = start.emissions
    model = Started(emissions.num_states, emissions.mixtures, n_iter=1, init_params="", implementation="scaling")
    model.startprob_, model.transmat_, model.weights_ = map(rows, (start.initial, start.transitions, emissions.weights))
    model.means_, model.covars_ = emissions.means.double().numpy(), emissions.covariances.double().numpy()
    frames, lengths = features.flatten(0, 1).double().numpy(), [features.shape[1]] * len(features)
    return Contender(lambda: model.fit(frames, lengths).means_.copy())


def _pomegranate_em(start, features):
    from pomegranate.distributions import Normal
    from pomegranate.gmm import GeneralMixtureModel
    from pomegranate.hmm import DenseHMM

    def mixture(means, variances, weights):
        components = [Normal(*pair, "diag", check_data=False) for pair in zip(means, variances, strict=True)]
        return GeneralMixtureModel(components, weights, check_data=False)

    start = copy.deepcopy(start)  # pomegranate updates its arguments in place
    emissions = start.emissions
    mixtures = list(map(mixture, emissions.means, emissions.covariances, emissions.weights))
    model = DenseHMM(mixtures, start.transitions, start.initial, max_iter=1, check_data=False).to(features.device)

    def means(model):
        return torch.stack([torch.stack([x.means for x in state.distributions]) for state in model.distributions])

    return Contender(lambda: model.fit(features), means)
