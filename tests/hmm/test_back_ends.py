"""Which back end a device gets. The devices are mocks, so nothing here shows how a real one behaves."""

import copy
import logging
import os
import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map_only

from avsr_torch import HMM, hmm
from avsr_torch.emissions import Categorical, GaussianMixture
from avsr_torch.fusion import ProductHMM
from avsr_torch.hmm import kernels, precision, topologies
from avsr_torch.hmm.kernels import reference
from avsr_torch.language import WordModels
from tests.hmm.oracle import random_graph
from tests.pretend_gpu import DEVICE, PretendGpu

GPU = torch.device("cuda", 0)


@pytest.fixture(autouse=True)
def nothing_chosen_yet(caplog):
    caplog.set_level(logging.DEBUG, kernels.__name__)
    kernels.backend_for.cache_clear()
    yield
    kernels.backend_for.cache_clear()


@pytest.fixture
def cuda(monkeypatch):
    """Triton's back end, on a recent GPU whose tensors lie on the CPU."""
    trellis = kernels._smallest_trellis(torch.device("cpu"))
    monkeypatch.setattr(kernels, "_smallest_trellis", lambda _: trellis)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    return pytest.importorskip("avsr_torch.hmm.kernels.cuda")


def failing(error):
    def fail(*_):
        raise error

    return fail


def assert_falls_back(caplog, reason):
    assert kernels.backend_for(GPU) is kernels.backend_for(GPU) is reference
    (record,) = caplog.records
    assert record.levelno == logging.WARNING and "cuda:0" in record.message and reason in record.message


def test_a_gpu_that_runs_the_trial_takes_triton_and_says_so_once(cuda, monkeypatch, caplog):
    monkeypatch.setattr(cuda, "forward", reference.forward)
    assert kernels.backend_for(GPU) is kernels.backend_for(GPU) is cuda
    assert caplog.messages == ["On cuda:0, the HMM engine uses Triton's kernels"]


def test_the_trial_passes_under_tritons_interpreter():
    pytest.importorskip("triton")
    program = (
        "import torch; from avsr_torch.hmm import kernels; torch.cuda.get_device_capability = lambda _: (9, 0);"
        "print(kernels._obstacle_to_triton(torch.device('cpu')))"
    )
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True) == "None\n"


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("Failed to find C compiler"),
        subprocess.CalledProcessError(1, "gcc"),  # no Python.h
        AssertionError("libcuda.so cannot found!"),
    ],
)
def test_a_triton_that_cannot_launch_gives_way_to_the_reference(cuda, monkeypatch, caplog, error):
    monkeypatch.setattr(cuda, "forward", failing(error))
    assert_falls_back(caplog, str(error))


def test_a_missing_triton_gives_way_to_the_reference(cuda, monkeypatch, caplog):
    for name in [name for name in sys.modules if name.startswith(cuda.__name__)]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "triton", None)
    assert_falls_back(caplog, "ModuleNotFoundError")


def test_each_gpu_is_judged_by_its_own_age(cuda, monkeypatch, caplog):
    monkeypatch.setattr(cuda, "forward", reference.forward)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (6, 1) if device == GPU else (9, 0))
    assert_falls_back(caplog, "this GPU has 6.1")
    assert kernels.backend_for(torch.device("cuda", 1)) is cuda


def test_a_moment_without_memory_decides_nothing(cuda, monkeypatch):
    monkeypatch.setattr(cuda, "forward", failing(torch.OutOfMemoryError()))
    with pytest.raises(torch.OutOfMemoryError):
        kernels.backend_for(GPU)
    monkeypatch.setattr(cuda, "forward", reference.forward)
    assert kernels.backend_for(GPU) is cuda


class WithoutFloat64(PretendGpu):
    """Refuses to hold a float64 tensor, as `mps` does."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = super().__torch_function__(function, types, args, kwargs)
        for x in tree_leaves(result):
            if isinstance(x, torch.Tensor) and x.dtype == torch.float64 and is_there(x):
                raise TypeError(f"{function} made a float64 tensor on the device")
        return result


def is_there(tensor):
    return hasattr(tensor.untyped_storage(), "on_pretend_gpu")


def assert_same_without_float64(program, monkeypatch):
    """`program(device)` must give there what it gives on the CPU, and leave only float64 results on the CPU."""
    monkeypatch.setattr(precision, "WITHOUT_FLOAT64", {DEVICE.type})
    monkeypatch.setattr(hmm.ops, "_is_watched", lambda _: False)  # the mock can't see inside a registered operator
    torch.manual_seed(0)
    expected = program(torch.device("cpu"))
    torch.manual_seed(0)
    with WithoutFloat64():
        found = program(DEVICE)
        assert all(is_there(x) or x.dtype == torch.float64 for x in tree_leaves(found))
        found = tree_map_only(torch.Tensor, lambda x: x.cpu(), found)
    assert_close(found, expected, check_dtype=False, rtol=1e-4, atol=1e-4)


def test_the_mock_refuses_float64():
    with pytest.raises(TypeError, match="float64"), WithoutFloat64():
        torch.zeros(1, device=DEVICE).double()


def test_inference_needs_no_float64(monkeypatch, caplog):
    def program(device):
        graph = random_graph(4, 3, 1, scattered=8, above=1).to(torch.float32).to(device)
        arguments = torch.randn(3, 6, 3).to(device), graph, [6, 0, 4]
        tracker, decoder = hmm.Filter(graph), hmm.FixedLagViterbi(graph, 2)
        streamed = [(tracker.push(chunk), decoder.push(chunk)) for chunk in arguments[0].split(3, 1)]
        functions = hmm.log_likelihood, hmm.posteriors, hmm.viterbi, hmm.expectations, hmm.sample_paths
        aligned = hmm.align(arguments[0], topologies.chain(torch.arange(3, device=device)))
        trellis, values = hmm.batch.make_trellis(*arguments), torch.randn(3, 6, 4).to(device)
        covariances = hmm.ops.covariances(*trellis, values, values.new_ones(3, graph.num_arcs))
        return [function(*arguments) for function in functions], streamed, tracker.log_likelihood, aligned, covariances

    assert_same_without_float64(program, monkeypatch)
    assert sum("On xpu:0" in message and "no float64" in message for message in caplog.messages) == 1


@pytest.mark.filterwarnings("ignore:EM")
@pytest.mark.parametrize(
    "emissions", [GaussianMixture(2, 2, mixtures=2), GaussianMixture(2, 2, covariance="full"), Categorical(2, 3)]
)
def test_models_need_no_float64(emissions, monkeypatch):
    def program(device):
        model, truth = HMM(copy.deepcopy(emissions)).to(device), torch.arange(60).view(2, 30) // 10 % 2
        x = (truth if isinstance(emissions, Categorical) else torch.randn(2, 30, 2) + 5 * truth[..., None]).to(device)
        model.assign(transitions=[[0.9, 0.1], [0.1, 0.9]])
        model.fit(x, iterations=2, starts=1)
        with torch.no_grad():
            statistics = model.emissions.statistics(x, model.posteriors(x))
        model.emissions.update(statistics)
        return model.loss(x, [30, 20]), statistics, model.sample(5), model.state_dict()

    assert_same_without_float64(program, monkeypatch)


def test_a_product_learns_and_prunes_without_float64(monkeypatch):
    def program(device):
        models = {"audio": WordModels({"yes": 6}, 0), "video": WordModels({"yes": 3}, 0)}
        product = ProductHMM(models, {"audio": 0.7, "video": 0.3}).to(device)
        counts = torch.rand(len(product.coupling), dtype=torch.float64) ** 8
        product.update(counts)
        product.prune(counts)
        return product.coupling, product.columns

    assert_same_without_float64(program, monkeypatch)


def test_gradients_come_back_from_the_cpu(monkeypatch):
    def program(device):
        model, x = HMM(GaussianMixture(2, 2)).to(device), torch.randn(2, 9, 2).to(device).requires_grad_()
        model.emissions.assign(means=torch.randn(2, 2))
        return torch.autograd.grad(model.loss(x), [x, *model.parameters()])

    assert_same_without_float64(program, monkeypatch)
