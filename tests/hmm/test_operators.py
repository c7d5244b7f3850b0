"""The recursions as PyTorch operators: derivatives, tracing and compiling."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

from avsr_torch import hmm
from avsr_torch.hmm import Graph, ops
from avsr_torch.hmm.batch import make_trellis
from tests.hmm.oracle import KERNELS, dense, leaves, random_graph

LENGTHS = torch.tensor([5, 2, 4])
kernels_only = pytest.mark.parametrize("backend", KERNELS)


@pytest.fixture
def problem(device):
    """Leaves, with no -inf that a finite difference would trip on, and their graph."""
    graph = random_graph(4, num_columns=3, num_junctions=1, scattered=8, above=1)
    graph = graph.with_weights(
        *(x.nan_to_num(neginf=-1) for x in (graph.log_weights, graph.log_initial, graph.log_final))
    )
    return leaves(torch.randn(3, 5, 3, dtype=torch.float64, device=device), graph.to(device))


def test_gradients_match_finite_differences(problem):
    tensors, graph = problem

    def everything(scores, *weights):
        arguments = scores, graph.with_weights(*weights), LENGTHS
        return hmm.log_likelihood(*arguments), hmm.posteriors(*arguments), hmm.viterbi(*arguments).score

    assert torch.autograd.gradcheck(everything, tensors, fast_mode=True, nondet_tol=1e-12)
    assert torch.autograd.gradgradcheck(lambda *x: everything(*x)[0].sin(), tensors, fast_mode=True, nondet_tol=1e-12)


def test_higher_orders_are_refused(problem):
    (scores, *_), graph = problem
    (gradient,) = torch.autograd.grad(hmm.posteriors(scores, graph).square().sum(), scores, create_graph=True)
    with pytest.raises(RuntimeError, match="higher orders"):
        gradient.square().sum().backward()


def test_forward_mode_is_refused():
    scores, graph = torch.zeros(1, 3, 2), dense(2)
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        hmm.log_likelihood(forward_ad.make_dual(scores, torch.ones_like(scores)), graph)


@kernels_only
def test_every_operator_passes_opcheck(problem):
    (scores, *_), graph = problem
    trellis = make_trellis(scores, graph, LENGTHS)
    trellis = trellis._make((*(x.detach().requires_grad_() for x in trellis[:4]), *trellis[4:]))
    fixed = trellis._make((*(x.detach() for x in trellis[:4]), *trellis[4:]))
    _, posteriors, counts = ops.forward_backward(*fixed, True)
    pointers, last_states = ops.viterbi_forward(*fixed)[0], trellis.source.new_zeros(3)
    for operator, arguments in (
        (ops.forward, (*fixed, True)),
        (ops.forward_backward, (*trellis, True)),
        (ops.covariances, (*fixed, posteriors, counts)),
        (ops.viterbi, tuple(trellis)),
        (ops.viterbi_forward, tuple(fixed)),
        (ops.backtrace, (pointers, trellis.source, last_states, LENGTHS, 4)),
    ):
        assert set(torch.library.opcheck(operator.registered, arguments).values()) == {"SUCCESS"}


@kernels_only
def test_a_training_step_compiles_as_one_graph_for_any_size(problem):
    (_, *weights), graph = problem

    def loss(scores, lengths):
        arguments = scores, graph.with_weights(*(w.log_softmax(0) for w in weights)), lengths
        best = hmm.viterbi(*arguments)
        total = hmm.log_likelihood(*arguments).sum() + hmm.posteriors(*arguments).square().sum() + best.score.sum()
        return total, best.labels, hmm.forward(*arguments).log_filtered

    compiled = torch.compile(loss, fullgraph=True, dynamic=True, backend="aot_eager")
    for size, frames in (2, 7), (5, 9):
        scores = weights[0].new_empty(size, frames, 3).normal_().requires_grad_()
        results = [function(scores, torch.arange(size) + 3) for function in (compiled, loss)]
        assert_close(*results)
        assert_close(*(torch.autograd.grad(result[0], [scores, *weights]) for result in results))


@kernels_only
def test_a_graph_can_be_built_from_a_matrix_inside_compiled_code(device):
    def total(scores, matrix):
        return hmm.log_likelihood(scores, Graph.from_dense(matrix, matrix[0]))

    arguments = torch.randn(2, 6, 4, device=device), torch.rand(4, 4, device=device).triu().log()
    assert_close(torch.compile(total, fullgraph=True, backend="aot_eager")(*arguments), total(*arguments))


@pytest.mark.filterwarnings("ignore")  # of the checks that a trace leaves out, and of vmap's loop
def test_tracers_and_vmap_see_the_operator_that_eager_calls_go_around():
    graph, (traced, other) = dense(3), torch.randn(2, 2, 6, 3)

    def total(scores):
        return hmm.log_likelihood(scores, graph)

    assert_close(make_fx(total)(traced)(other), total(other))
    assert_close(torch.jit.trace(total, traced)(other), total(other))
    assert_close(torch.vmap(total)(other[None])[0], total(other))


def test_inference_mode_works(device):
    scores, graph = torch.randn(2, 6, 4, device=device), dense(4).to(device)
    with torch.inference_mode():
        inside = hmm.posteriors(scores.clone(), Graph.stack([graph, graph]))
    assert_close(inside, hmm.posteriors(scores, graph))
