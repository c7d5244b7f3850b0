"""The cases of likelihood, posteriors and Viterbi."""

from functools import cache, partial

import torch

from avsr_torch import hmm
from engine_benchmark import peers
from engine_benchmark.measure import OURS, Case, Contender
from engine_benchmark.workloads import as_matrices, band, chain, chains, dense, grid, word_loop, workload

WORKLOADS = {
    "chains": {
        "word": lambda: workload(chain(16), 512, 80),
        "sentence": lambda: workload(chain(64), 64, 300),
        "large chain": lambda: workload(chain(330), 32, 300),
    },
    "dense": {
        "small dense": lambda: workload(dense(8), 64, 1000),
        "large dense": lambda: workload(dense(128), 32, 300),
        "one long": lambda: workload(dense(16), 1, 100_000),
    },
    "shapes": {
        "batch 1, chain": lambda: workload(chain(64), 1, 300),
        "batch 1, dense": lambda: workload(dense(128), 1, 300),
        "ragged chain": lambda: workload(chain(64), 64, 300, ragged=True),
        "odd S, chain": lambda: workload(chain(37), 50, 211),
        "odd S, dense": lambda: workload(dense(37), 50, 211),
        "3 states": lambda: workload(dense(3), 100, 500),
        "500 states, dense": lambda: workload(dense(500), 16, 100),
        "skip arcs": lambda: workload(chain(64, (0.6, 0.3, 0.1)), 64, 300),
        "a graph a sequence": lambda: workload(chains(64, 60, 100), 64, 300),
        "GRID grammar": lambda: workload(grid(), 16, 300),
        "band of 1,440": lambda: workload(band(1440, 12), 2, 200),
        "float64, chain": lambda: workload(chain(64), 64, 300, dtype=torch.float64),
        "float64, dense": lambda: workload(dense(128), 32, 300, dtype=torch.float64),
        "10x the length": lambda: workload(chain(64), 64, 3000),
    },
    # No peer holds these: as a matrix the larger has 64 million entries.
    "loops": {
        "100 words": lambda: workload(word_loop(100), 4, 200),
        "1,000 words": lambda: workload(word_loop(1000), 4, 200),
    },
}

_FUNCTIONS = {"likelihood": hmm.log_likelihood, "posteriors": hmm.posteriors, "Viterbi": hmm.viterbi}
_CHECKED = 2  # sequences that the oracle works out


def inference_cases(device):
    for group, workloads in WORKLOADS.items():
        for name, make in workloads.items():
            yield group, name, partial(_cases if group != "loops" else _cases_without_peers, make, device)


def _ours(scores, graph, lengths, task):
    run = partial(_FUNCTIONS[task], scores, graph, lengths)
    return Contender(run, lambda result: result.states if task == "Viterbi" else result)


def _size(scores, graph):
    return f"{len(scores)} x {scores.shape[1]:,} x {graph.num_states:,}"


def _cases(make, device):
    scores, graph, lengths = make()
    size, frames, _ = scores.shape
    counts = torch.full((size,), frames) if lengths is None else lengths
    by_state = scores.gather(2, torch.atleast_2d(graph.columns)[:, None].expand(size, frames, -1))
    by_state = by_state.where(torch.arange(frames)[:, None] < counts[:, None, None], 0)
    problem = peers.Problem(by_state, *as_matrices(graph), counts)
    others = {"dynamax": peers.dynamax}
    if device.type == "cpu":
        others |= {"hmmlearn": peers.hmmlearn} | ({} if graph.batch_size else {"pomegranate": peers.pomegranate})
    else:
        others |= {"torch loop": peers.torch_loop}
    moved = peers.Problem._make(x.to(device) for x in problem)
    for task in peers.TASKS:
        contenders = {OURS: partial(_ours, scores.to(device), graph.to(device), lengths, task)}
        contenders |= {name: partial(peer, moved, task) for name, peer in others.items()}
        yield Case(_size(scores, graph), task, contenders, _checker(problem, task))


def _checker(problem, task):
    """Compare the first few sequences with hmmlearn's log-space recursions, which are exact and in float64."""
    problem = peers.Problem._make(x[:_CHECKED] for x in problem)
    frames = int(problem.lengths.max())
    inside = torch.arange(frames) < problem.lengths[:, None]

    @cache
    def expected():
        oracle = peers.hmmlearn(problem, task, implementation="log")
        return oracle.answer(oracle.run())

    def path_scores(states):
        """Paths are compared by score, since float32 may break a near tie the other way."""
        states, graphs = states.long().clamp(min=0), torch.arange(len(states))[:, None] % len(problem.log_initial)
        steps = problem.log_transitions[graphs, states[:, :-1], states[:, 1:]].where(inside[:, 1:], 0)
        read = problem.scores[:, :frames].double().gather(2, states[..., None])
        return problem.log_initial[graphs[:, 0], states[:, 0]] + steps.sum(1) + read.sum((1, 2))

    def agrees(answer):
        answer = answer[:_CHECKED].cpu()
        if task == "likelihood":
            return torch.allclose(answer.double(), expected().double(), rtol=1e-5)
        if task == "posteriors":
            return torch.allclose(answer[:, :frames][inside].double(), expected()[inside], atol=1e-4)
        return torch.allclose(path_scores(answer[:, :frames]), path_scores(expected()), rtol=0, atol=1e-3)

    return agrees


def _cases_without_peers(make, device):
    from avsr_torch.hmm.batch import make_trellis
    from avsr_torch.hmm.kernels import reference

    scores, graph, lengths = make()
    trellis = make_trellis(scores[:_CHECKED], graph, lengths)
    log_likelihood, posteriors, _ = reference.forward_backward(trellis, count=False)
    expected = log_likelihood, posteriors, reference.viterbi(trellis)[1]

    def agrees(expected, answer):
        return torch.allclose(answer[:_CHECKED].cpu().double(), expected.double(), atol=1e-4)

    for task, answer in zip(peers.TASKS, expected, strict=True):
        contenders = {OURS: partial(_ours, scores.to(device), graph.to(device), lengths, task)}
        yield Case(_size(scores, graph), task, contenders, partial(agrees, answer))
