"""Kernels check no bounds, so whatever reaches one must have been checked."""

import dataclasses
import random
from math import inf

import pytest
import torch
from torch.testing import assert_close

from avsr_torch import hmm
from avsr_torch.emissions import GaussianMixture
from avsr_torch.fusion import ProductHMM
from avsr_torch.hmm import Graph, kernels, ops
from avsr_torch.hmm.batch import make_trellis
from avsr_torch.hmm.kernels import reference
from avsr_torch.language import WordModels
from tests.hmm.oracle import between, dense, random_graph

DTYPES = torch.float16, torch.float32, torch.float64, torch.int32, torch.int64, torch.bool
LENGTHS = [5, 2, 4]


def shortest(scores, graph):
    return hmm.minimum_frames(graph)


ENTRIES = [
    hmm.log_likelihood,
    hmm.posteriors,
    hmm.viterbi,
    hmm.forward,
    hmm.viterbi_forward,
    hmm.expectations,
    hmm.sample_paths,
    hmm.align,
    shortest,
    lambda scores, graph: hmm.Filter(graph).push(scores),
    lambda scores, graph: hmm.FixedLagViterbi(graph, 2).push(scores),
    lambda scores, graph: hmm.conditional_log_likelihood(scores, graph, torch.zeros(scores.shape[:2]).long()),
]


def resized(tensor, rng):
    """The same values with one axis longer or shorter, or with one axis more or less."""
    axis = rng.randrange(tensor.ndim)
    size = tensor.shape[axis]
    other = rng.choice(sorted({0, 1, size - 1, size + 1, 3 * size} - {size}))
    stretched = tensor.index_select(axis, torch.arange(other) % size)
    return rng.choice([stretched, stretched, stretched, tensor.unsqueeze(axis), tensor.select(axis, 0)])


def damaged(tensor, rng):
    """Another shape or type, or one index that may be out of range. Some of these are still valid."""
    kind = rng.choice(["shape", "type"] + ["index", "index"] * (tensor.dtype in (torch.int32, torch.int64)))
    if kind == "shape":
        return resized(tensor, rng)
    if kind == "type":
        return tensor.to(rng.choice([dtype for dtype in DTYPES if dtype != tensor.dtype]))
    tensor = tensor.clone()
    tensor.view(-1)[rng.randrange(tensor.numel())] = rng.choice([-(2**30), -2, -1, int(tensor.max()) + 1, 17, 2**30])
    return tensor


def valid_arguments(name):
    graphs = [random_graph(4, num_columns=3, num_junctions=2, scattered=12, above=1) for _ in LENGTHS]
    graph = Graph.stack(graphs) if between(0, 1) else graphs[0]
    trellis = make_trellis(torch.randn(3, 5, 3, dtype=torch.float64), graph, LENGTHS)
    if name == "backtrace":
        return [ops.viterbi_forward(*trellis)[0], trellis.source, torch.tensor([0, 3, 1]), trellis.lengths, 4]
    if name in ("forward", "viterbi_forward"):
        trellis = trellis._replace(resumed=torch.tensor([True, False, True]))
    values = [torch.randn(3, *shape, dtype=torch.float64) for shape in ((5, 4), (graph.num_arcs,))]
    return [*trellis, *{"forward": [True], "forward_backward": [True], "covariances": values}.get(name, [])]


@pytest.mark.parametrize(
    "name", ["forward", "forward_backward", "covariances", "viterbi", "viterbi_forward", "backtrace"]
)
def test_an_operator_refuses_damaged_arguments_or_agrees_with_the_reference(name, monkeypatch):
    """The reference is plain torch, which raises an error where a kernel would read past a buffer."""
    rng, operator, refused = random.Random(0), getattr(torch.ops.avsr_torch, name), 0
    torch.manual_seed(0)
    for _ in range(200):
        arguments = valid_arguments(name)
        place = rng.choice([i for i, x in enumerate(arguments) if x is not None and not isinstance(x, bool)])
        old = arguments[place]
        arguments[place] = old + rng.choice([-9, -1, 1, 9]) if isinstance(old, int) else damaged(old, rng)
        try:
            found = operator(*arguments)
        except ValueError:
            refused += 1
            continue
        with monkeypatch.context() as patch:
            patch.setattr(kernels, "backend_for", lambda _: reference)
            expected = operator(*arguments)
        # Tied weights make equally good paths, of which each back end may choose another.
        compared = slice(*{"viterbi": (0, 1), "viterbi_forward": (1, 3)}.get(name, (None,)))
        if name == "viterbi_forward":  # the scores of an empty sequence are arbitrary
            found, expected = ([x[arguments[4] > 0] for x in outputs] for outputs in (found, expected))
        assert_close(found[compared], expected[compared], equal_nan=True)
    assert 100 < refused < 200


@pytest.mark.parametrize("field", ["log_weights", "log_initial", "log_final"])
@pytest.mark.parametrize("build", [lambda: dense(4), lambda: random_graph(4, 4, 1, scattered=8, above=1)])
def test_weights_of_another_size_are_refused_however_they_got_there(build, field):
    for size in 1, 3, 50:
        graph, wrong = build(), torch.zeros(size)
        with pytest.raises(ValueError, match=f"{field} must have shape"):
            dataclasses.replace(graph, **{field: wrong})
        getattr(graph, field).data = wrong
        for entry in ENTRIES:
            with pytest.raises(ValueError, match=f"{field} must have shape"):
                entry(torch.zeros(1, 5, 4), graph)


@pytest.mark.parametrize("field", ["source", "target", "columns"])
@pytest.mark.parametrize("index", [-5, 10**9])
def test_indices_out_of_range_are_refused_however_they_got_there(field, index):
    scores, graph = torch.zeros(1, 5, 4), random_graph(4, 4, 1, scattered=8, above=1)
    hmm.posteriors(scores, graph)
    getattr(graph.structure, field)[0, 0] = index
    for entry in ENTRIES:
        if field != "columns" or entry is not shortest:  # which reads no scores
            with pytest.raises(ValueError, match=field):
                entry(scores, graph)
    with pytest.raises(ValueError, match=field):
        hmm.log_likelihood(scores, dataclasses.replace(graph, structure=dataclasses.replace(graph.structure)))


def test_a_write_that_torch_does_not_count_never_reaches_a_kernel():
    scores, graph = torch.randn(2, 5, 4), hmm.topologies.chain([3, 1, 2])
    before = hmm.viterbi(scores, graph)
    for indices in graph.structure.source, graph.structure.target, graph.structure.columns:
        indices.numpy()[:] = 10**9
    assert_close(hmm.viterbi(scores, graph), before)
    assert hmm.sample_paths(scores, graph).max() == 2 and hmm.minimum_frames(graph) == 3


def test_whole_sequences_cannot_be_resumed():
    trellis = make_trellis(torch.zeros(1, 5, 4), dense(4), None)._replace(resumed=torch.tensor([True]))
    with pytest.raises(ValueError, match="resumed must be None"):
        ops.viterbi(*trellis)


@pytest.mark.parametrize("covariance", ["diagonal", "full"])
def test_gaussians_refuse_any_tensor_of_another_shape(covariance):
    rng = random.Random(0)
    for _ in range(200):
        mixture = GaussianMixture(5, 3, 2, covariance)
        arguments = {"features": torch.zeros(2, 7, 3), "occupancy": torch.ones(2, 7, 4)}
        arguments["columns"] = torch.zeros(2, 4, dtype=torch.int64)
        name = rng.choice([*arguments, *mixture.state_dict()])
        if name in arguments:
            arguments[name] = resized(arguments[name], rng)
        else:
            getattr(mixture, name).data = resized(getattr(mixture, name).data, rng)
            for tracked in True, False:
                with torch.set_grad_enabled(tracked), pytest.raises(ValueError, match=f"{name} must have shape"):
                    mixture(arguments["features"])
        with pytest.raises(ValueError, match="shape"):
            mixture.statistics(**arguments)


@pytest.mark.parametrize("column", [-1, 3, 2**32])
def test_a_product_refuses_a_column_that_its_stream_lacks(column):
    models = {"audio": WordModels({"yes": 6}, 0), "video": WordModels({"yes": 3}, 0)}
    product = ProductHMM(models, {"audio": 0.7, "video": 0.3})
    product.columns[-1, 1] = column
    with pytest.raises(ValueError, match=f"columns must be between 0 and 2, got {column}"):
        product({"audio": torch.zeros(2, 5, 6), "video": torch.full((2, 5, 3), -inf)})
