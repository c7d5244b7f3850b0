"""The engine behaves as the same sums in plain torch would: under vmap, after changes in place, and on padding."""

import copy
from math import inf, nan

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.testing import assert_close

from avsr_torch import HMM, hmm
from avsr_torch.emissions import GaussianMixture, NeuralEmissions
from avsr_torch.fusion import ProductHMM
from avsr_torch.hmm import Graph, topologies
from avsr_torch.language import WordModels
from tests.hmm.oracle import dense, random_graph

LAYOUTS = {
    "contiguous": lambda: torch.randn(3, 3),
    "transposed": lambda: torch.randn(3, 3).T,
    "sliced": lambda: torch.randn(5, 5)[:3, 1:4],
}
BUILDERS = {
    "matrix": lambda table: Graph.from_dense(table, torch.zeros(3)),
    "chain": lambda table: topologies.chain([0, 1, 2], log_steps=table),
    "reweighted": lambda table: Graph.from_dense(table, torch.zeros(3)).with_weights(log_final=torch.ones(3)).to("cpu"),
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def product_of_two():
    return ProductHMM(
        {"audio": WordModels({"yes": 6}, 0), "video": WordModels({"yes": 3}, 0)}, {"audio": 1, "video": 1}
    )


def assert_maps_like_a_loop(function, inputs, axes, leaves):
    mapped = torch.vmap(function, axes)(*inputs)
    looped = torch.stack(
        [
            function(*(x if axis is None else x.select(axis, i) for x, axis in zip(inputs, axes, strict=True)))
            for i in range(len(mapped))
        ]
    )
    assert_close(mapped, looped)
    mix = torch.rand_like(looped)
    assert_close(*(torch.autograd.grad(result, leaves, mix) for result in (mapped, looped)))


@pytest.mark.parametrize("function", [hmm.log_likelihood, hmm.posteriors, lambda *x: hmm.viterbi(*x).score])
@pytest.mark.parametrize("axes", [(0, None, None), (None, 0, None), (None, None, 0), (2, 1, 0)])
@pytest.mark.parametrize("stacked", [False, True])
def test_vmap_gives_the_results_and_gradients_of_a_loop(function, axes, stacked):
    graph = random_graph(4, num_columns=3, num_junctions=1, scattered=8, above=1)
    graph = Graph.stack([graph, graph]) if stacked else graph
    makers = (
        lambda: torch.randn(2, 5, 3, dtype=torch.float64),
        lambda: torch.randn(graph.log_weights.shape[-1], dtype=torch.float64),
        lambda: torch.randint(6, (2,)),
    )
    inputs = [
        make() if axis is None else torch.stack([make() for _ in range(3)], axis)
        for make, axis in zip(makers, axes, strict=True)
    ]
    leaves = [x.requires_grad_() for x in inputs[:2]]
    assert_maps_like_a_loop(lambda x, w, lengths: function(x, graph.with_weights(w), lengths), inputs, axes, leaves)


def test_vmap_passes_through_frozen_gaussians_and_a_product():
    model, product = HMM(GaussianMixture(3, 2, mixtures=2)).requires_grad_(False), product_of_two()
    model.emissions.means.normal_()
    x, audio, video = (torch.randn(3, 2, 5, width, requires_grad=True) for width in (2, 6, 3))
    assert_maps_like_a_loop(lambda x: model(x, [5, 3]), [x], (0,), [x])
    assert_maps_like_a_loop(lambda a, v: product({"audio": a, "video": v}), [audio, video], (0, 0), [audio, video])


def test_frozen_gaussians_keep_a_tangent():
    mixture, x = GaussianMixture(1, 1).requires_grad_(False), torch.randn(2, 5, 1)
    with forward_ad.dual_level():
        assert_close(forward_ad.unpack_dual(mixture(forward_ad.make_dual(x, torch.ones_like(x)))).tangent, -x)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("builder", BUILDERS)
def test_a_graph_follows_an_optimiser_whatever_the_strides_of_its_weights(builder, layout):
    table, scores = LAYOUTS[layout]().requires_grad_(), torch.randn(2, 6, 3)
    graph, optimiser = BUILDERS[builder](table), torch.optim.SGD([table], lr=0.1)
    for _ in range(3):
        kept, fresh = (hmm.log_likelihood(scores, each).sum() for each in (graph, BUILDERS[builder](table.clone())))
        assert_close(kept, fresh)
        optimiser.zero_grad()
        kept.backward()
        assert_close(table.grad, torch.autograd.grad(fresh, table)[0])
        optimiser.step()


def test_a_transposed_matrix_can_be_copied_and_compiled():
    def total(matrix):
        return hmm.log_likelihood(scores, Graph.from_dense(matrix.T, matrix[0]))

    scores, matrix = torch.randn(2, 6, 3), torch.randn(3, 3)
    graph, options = Graph.from_dense(matrix.T, matrix[0]), {"fullgraph": True, "backend": "aot_eager"}
    assert_close(hmm.log_likelihood(scores, copy.deepcopy(graph)), total(matrix))
    assert_close(torch.compile(total, **options)(matrix), total(matrix))
    assert_close(torch.compile(lambda x: hmm.log_likelihood(x, graph), **options)(scores), total(matrix))


@pytest.mark.parametrize("inference", [False, True])
def test_arcs_changed_in_place_get_a_new_plan(inference):
    scores, matrix = torch.randn(2, 6, 3), torch.randn(3, 3)
    with torch.inference_mode(inference):
        graph = Graph.from_dense(matrix, torch.zeros(3))
        hmm.posteriors(scores, graph)
        source, target = graph.source, graph.target
        graph.structure.source[0], graph.structure.target[0] = target, source
        assert_close(hmm.posteriors(scores, graph), hmm.posteriors(scores, Graph.from_dense(matrix.T, torch.zeros(3))))


def test_a_plan_is_not_taken_for_other_arcs_with_the_same_sources():
    scores, graph = torch.randn(2, 6, 3), dense(3)
    trellis = hmm.batch.make_trellis(scores, graph, None)
    hmm.ops.forward(*trellis, False)
    other = trellis._replace(target=trellis.target.flip(1))
    assert_close(hmm.ops.forward(*other, False), hmm.ops.forward(*other._replace(source=other.source.clone()), False))


def test_a_mask_of_arcs_may_be_changed_in_place_or_replaced():
    scores, crf = torch.randn(2, 6, 3), hmm.CRF(3).restrict(torch.eye(3))
    crf.allowed_arcs[0, 1] = True
    assert_close(crf.posteriors(scores), hmm.CRF(3).restrict(crf.allowed_arcs).posteriors(scores))
    crf.allowed_arcs = torch.ones(3, 3, dtype=torch.bool)
    assert_close(crf.posteriors(scores), hmm.CRF(3).posteriors(scores))


def test_a_product_follows_its_mask_of_arcs():
    pruned, edited = product_of_two(), product_of_two()
    pruned.prune(torch.zeros_like(pruned.coupling))
    assert not pruned.kept.all()
    edited.kept.copy_(pruned.kept)
    scores = {"audio": torch.randn(2, 20, 6), "video": torch.randn(2, 20, 3)}
    assert_close(*(hmm.log_likelihood(each(scores), each.graphs()["yes"]) for each in (edited, pruned)))


class Positive(nn.Module):
    """It refuses a zero, or without `validate` has no derivative there."""

    num_states = 2

    def __init__(self, validate):
        super().__init__()
        self.location, self.validate = nn.Parameter(torch.tensor([0.0, 1.0])), validate

    def forward(self, features):
        return torch.distributions.LogNormal(self.location, 1.0, self.validate).log_prob(features)


@pytest.mark.parametrize("validate", [False, True])
@pytest.mark.parametrize("padding", [0.0, -1.0, inf, nan])
def test_padding_and_missing_frames_stay_inside_the_support(validate, padding):
    model, lengths = HMM(Positive(validate)), [0, 5, 3]
    features = (torch.rand(3, 5, 1) + 1).where(torch.arange(5)[:, None] < torch.tensor(lengths)[:, None, None], padding)
    features[1, 0] = nan
    missing = torch.zeros(1, 2)
    scores = torch.cat([missing, model.emissions(features[1, 1:])]), model.emissions(features[2, :3])
    expected = sum(hmm.log_likelihood(each[None], model.graph()).sum() for each in scores)
    found = model(features, lengths).sum()
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(total, list(model.parameters())) for total in (found, expected)))


def test_a_network_that_reads_its_neighbours_still_finds_the_end_of_each_sequence():
    class Centred(nn.Module):
        def forward(self, features):
            return features - features.mean(1, keepdim=True)

    model, sequences = HMM(NeuralEmissions(Centred(), 2, [2])), [torch.randn(6, 2), torch.randn(3, 2)]
    assert_close(model.scores(sequences)[1, :3], model.scores(sequences[1:])[0])


def test_a_convolution_scores_a_padded_sequence_as_it_does_alone():
    class Context(nn.Module):
        num_states = 2

        def __init__(self):
            super().__init__()
            self.convolution = nn.Conv1d(1, 2, 5, padding=2)

        def forward(self, features):
            return self.convolution(features.mT).mT

    model, long, short = HMM(Context()), torch.randn(9, 1) + 3, torch.randn(4, 1) + 3
    assert_close(model([long, short])[1:], model([short]))
