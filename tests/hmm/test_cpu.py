"""What is particular to the Numba back end: cost, memory, threads, forks and its cache."""

import multiprocessing
import os
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numba
import pytest
import torch
from torch.profiler import profile
from torch.testing import assert_close

from avsr_torch import hmm
from avsr_torch.hmm import Graph
from avsr_torch.hmm.kernels.cpu import plan
from avsr_torch.hmm.kernels.cpu.launch import count_workers
from tests.hmm.oracle import by_reference, chain, dense, with_gradients


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def word_loop(words, states=5):
    size = words * states
    every = torch.arange(size)
    firsts, hub = every[::states], torch.full((words,), size)
    onward = (every + 1).where((every + 1) % states > 0, size)
    source, target = torch.cat([every, every, hub]), torch.cat([every, onward, firsts])
    return Graph.from_arcs(source, target, torch.zeros(len(source)), torch.zeros(size), num_junctions=1)


def count_slots(graph):
    structure = graph.structure
    arguments = structure.source, structure.target, graph.num_states, graph.num_junctions
    return plan.plan_forward(*arguments).slots + plan.plan_backward(*arguments).slots


def test_work_follows_the_number_of_arcs():
    assert count_slots(word_loop(1000)) <= 10.1 * count_slots(word_loop(100))
    assert count_slots(chain(320)) == 2 * 2 * 320 // 16
    assert count_slots(dense(64)) == 2 * 64 * 64 // 16


def test_new_weights_rebuild_nothing(monkeypatch):
    graph, scores = dense(5), torch.zeros(1, 2, 5)
    hmm.posteriors(scores, graph)
    monkeypatch.delattr(plan, "_assign_slots")
    assert_close(hmm.posteriors(scores, graph.with_weights(torch.zeros(25)))[0, 1], torch.full((5,), 0.2))


def bytes_allocated(call):
    call()
    tracemalloc.start()
    with profile(profile_memory=True) as profiler:
        tracemalloc.reset_peak()
        before = tracemalloc.get_traced_memory()[0]
        call()
        by_numpy = tracemalloc.get_traced_memory()[1] - before
    tracemalloc.stop()
    return by_numpy + sum(max(event.self_cpu_memory_usage, 0) for event in profiler.events())


def test_memory_is_independent_of_the_length_without_gradients_and_linear_in_the_states_with_them():
    scores, graph = torch.randn(4, 5000, 64), dense(64)
    assert bytes_allocated(lambda: hmm.log_likelihood(scores, graph)) < scores.nbytes / 20
    learned = graph.with_weights(graph.log_weights.clone().requires_grad_())
    assert bytes_allocated(lambda: hmm.log_likelihood(scores, learned).sum().backward()) < 4 * scores.nbytes


def everything(scores, graph):
    return [*with_gradients(hmm.log_likelihood, scores, graph), *hmm.viterbi(scores, graph)]


@pytest.mark.parametrize("make", [chain, dense])
def test_threads_of_the_kernel_and_of_the_caller_change_nothing(two_threads, make):
    scores, graph = torch.randn(13, 300, 40), make(40)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: everything(scores, graph), range(8)))
    results.append(everything(scores, graph))
    assert torch.get_num_threads() == 2
    torch.set_num_threads(1)
    assert_close(results, [everything(scores, graph)] * 9, atol=1e-4, rtol=1e-5)


def test_no_more_threads_are_used_than_torch_has(two_threads):
    assert count_workers(100, 10**9) == min(2, numba.config.NUMBA_NUM_THREADS)
    torch.set_num_threads(1)
    assert count_workers(100, 10**9) == 1


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="there is no fork")
def test_a_forked_loader_works_after_the_parent_has_used_threads(two_threads):
    scores, graph = torch.randn(16, 300, 40), chain(40)
    expected = hmm.log_likelihood(scores, graph)

    def in_worker(_):
        torch.set_num_threads(2)
        return hmm.log_likelihood(scores, graph)

    options = {"collate_fn": in_worker, "num_workers": 1, "multiprocessing_context": "fork", "timeout": 120}
    assert_close(list(torch.utils.data.DataLoader([0], **options)), [expected])


FRESH_PROCESS = """
import sys, numba.core.caching, torch

def refuse(locator):
    raise PermissionError("read-only")

numba.core.caching._CacheLocator.ensure_cache_path = refuse
from avsr_torch import hmm
from tests.hmm.oracle import by_reference, random_graph

torch.manual_seed(0)
scores, graph = torch.randn(3, 20, 9), random_graph(37, 9, num_junctions=2, scattered=80, above=2)
result = hmm.log_likelihood(scores, graph)
torch.testing.assert_close(result, by_reference(hmm.log_likelihood)(scores, graph).float())
assert result.isfinite().all() and "torch._dynamo" not in sys.modules
"""


def test_a_read_only_install_on_a_plain_processor_works_and_imports_no_compiler(pytestconfig):
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    command = [sys.executable, "-c", FRESH_PROCESS]
    run = subprocess.run(command, env=environment, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert run.stderr.count("Compiling avsr-torch's kernels") == 1


def test_a_dense_graph_with_blocks_in_fours_twos_and_ones_matches_the_reference():
    torch.manual_seed(0)
    arguments = 10 * torch.randn(5, 6, 100), dense(100), [6, 6, 5, 2, 1]
    assert_close(hmm.posteriors(*arguments), by_reference(hmm.posteriors)(*arguments).float())
