"""Other libraries' inference, each at its best. All are given the scores of each state, in their own array type.

Every function takes a `Problem` and a task, and its answer is a tensor: log-likelihoods [B], posteriors [B, T, S] or
states [B, T]. Those without `lengths` run on the padding too.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from engine_benchmark.measure import Contender

TASKS = ("likelihood", "posteriors", "Viterbi")


class Problem(NamedTuple):
    scores: Tensor  # [B, T, S], 0 past each length
    log_initial: Tensor  # [G, S], float64
    log_transitions: Tensor  # [G, S, S], float64
    lengths: Tensor  # [B]


def dynamax(problem, task):
    import jax
    from dynamax.hidden_markov_model import inference

    jax.config.update("jax_enable_x64", problem.scores.dtype == torch.float64)
    function = {
        "likelihood": lambda *x: inference.hmm_filter(*x).marginal_loglik,
        "posteriors": lambda *x: inference.hmm_smoother(*x).smoothed_probs,
        "Viterbi": inference.hmm_posterior_mode,
    }[task]
    axis = 0 if len(problem.log_initial) > 1 else None
    batched = jax.jit(jax.vmap(function, in_axes=(axis, axis, 0)))
    tensors = problem.log_initial.exp().squeeze(0), problem.log_transitions.exp().squeeze(0), problem.scores
    device = jax.devices("gpu" if problem.scores.is_cuda else "cpu")[problem.scores.device.index or 0]
    arrays = [jax.device_put(x.to("cpu", problem.scores.dtype).numpy(), device) for x in tensors]
    return Contender(lambda: batched(*arrays).block_until_ready(), lambda result: torch.tensor(np.array(result)))


def hmmlearn(problem, task, implementation="scaling"):
    from hmmlearn.base import BaseHMM

    class Scored(BaseHMM):
        def _compute_log_likelihood(self, scores):
            return scores

        def _check(self):
            """Rows that leave a grammar or a padded graph don't sum to one."""

    def model(log_initial, log_transitions):
        made = Scored(len(log_initial), implementation=implementation)
        made.startprob_, made.transmat_ = log_initial.exp().numpy(), log_transitions.exp().numpy()
        return made

    scores, log_initial, log_transitions, lengths = (x.cpu() for x in problem)
    models = list(map(model, log_initial, log_transitions))
    sequences = [x[:length].double().numpy() for x, length in zip(scores, lengths, strict=True)]
    method = {"likelihood": Scored.score, "posteriors": Scored.predict_proba, "Viterbi": Scored.predict}[task]
    if len(models) == 1 and task != "likelihood":
        # One call is faster. `score` would add the sequences up.
        run = partial(method, models[0], np.concatenate(sequences), lengths.numpy())
        return Contender(run, lambda result: _padded(torch.tensor(result).split(lengths.tolist())))
    return Contender(
        lambda: [method(models[i % len(models)], sequence) for i, sequence in enumerate(sequences)],
        torch.tensor if task == "likelihood" else lambda results: _padded(list(map(torch.tensor, results))),
    )


def _padded(sequences):
    return torch.nn.utils.rnn.pad_sequence(sequences, batch_first=True)


def pomegranate(problem, task):
    from pomegranate.distributions import Normal
    from pomegranate.hmm import DenseHMM

    scores, size = problem.scores, problem.scores.shape[2]
    uniform = torch.full((size, size), 1 / size, dtype=scores.dtype)
    model = DenseHMM([Normal([0.0], [[1.0]]) for _ in range(size)], uniform, uniform[0], uniform[0], check_data=False)
    model.to(scores.dtype)
    model.edges.copy_(problem.log_transitions[0])
    model.starts.copy_(problem.log_initial[0])
    model.ends.zero_()
    run = {
        "likelihood": lambda: model.forward(emissions=scores)[:, -1].logsumexp(1),
        "posteriors": lambda: (model.forward(emissions=scores) + model.backward(emissions=scores)).softmax(2),
        "Viterbi": lambda: model.viterbi(emissions=scores),
    }[task]
    return Contender(run)


def torch_loop(problem, task):
    """The recursions as people write them in PyTorch: dense, in log space, with a Python loop over time."""
    scores = problem.scores
    log_initial, log_transitions = problem.log_initial.to(scores), problem.log_transitions.to(scores)

    def forward():
        alphas = [log_initial + scores[:, 0]]
        for frame in scores.unbind(1)[1:]:
            alphas.append((alphas[-1][..., None] + log_transitions).logsumexp(1) + frame)
        return alphas

    def posteriors():
        betas = [torch.zeros_like(scores[:, 0])]
        for frame in scores.unbind(1)[:0:-1]:
            betas.append((log_transitions + (betas[-1] + frame)[:, None]).logsumexp(2))
        return (torch.stack(forward(), 1) + torch.stack(betas[::-1], 1)).softmax(2)

    def viterbi():
        best, pointers = log_initial + scores[:, 0], []
        for frame in scores.unbind(1)[1:]:
            best, pointer = (best[..., None] + log_transitions).max(1)
            best = best + frame
            pointers.append(pointer)
        states = [best.argmax(1, keepdim=True)]
        for pointer in reversed(pointers):
            states.append(pointer.gather(1, states[-1]))
        return torch.cat(states[::-1], 1)

    return Contender(dict(zip(TASKS, (lambda: forward()[-1].logsumexp(1), posteriors, viterbi), strict=True))[task])
