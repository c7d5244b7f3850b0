"""What can be checked of the Triton kernels with no GPU: their results when interpreted, and that they compile."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from avsr_torch.hmm import Graph
from avsr_torch.hmm.batch import make_trellis
from tests.hmm.oracle import chain, dense

triton = pytest.importorskip("triton")
cuda = pytest.importorskip("avsr_torch.hmm.kernels.cuda")


@pytest.mark.skipif(
    triton.__version__.startswith("3.6.") and np.lib.NumpyVersion(np.__version__) >= "2.4.0",
    reason="Triton 3.6's interpreter can't run a loop under NumPy 2.4",
)
def test_interpreted_kernels_match_the_reference():
    # Triton chooses between compiling and interpreting as it is imported, hence another process.
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", Path(__file__).with_name("test_cuda.py")]
    run = subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr


@pytest.fixture
def compiled(monkeypatch):
    """Make every launch compile for an H100 and do no more. Return the distinct kernels, by their hashes."""
    target, found = triton.backends.compiler.GPUTarget("cuda", 90, 32), {}
    driver = SimpleNamespace(
        get_current_device=lambda: "sm_90", get_current_stream=lambda _: 0, get_current_target=lambda: target
    )

    def compile_only(function, grid):
        def launch(*arguments, **constants):
            kernel = function.warmup(*arguments, grid=grid, **constants)
            found[kernel.hash] = kernel

        return launch

    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setattr(triton.JITFunction, "__getitem__", compile_only)
    return found


def loop(num_states):
    states, junction = torch.arange(num_states), torch.full((num_states,), num_states)
    ends = torch.cat([states, junction]), torch.cat([junction, states])
    return Graph.from_arcs(*ends, torch.zeros(2 * num_states), torch.zeros(num_states), num_junctions=1)


def zeros(graph, size=2, frames=5, dtype=torch.float32):
    return make_trellis(torch.zeros(size, frames, graph.num_states, dtype=dtype), graph, None)


def count(trellis):
    cuda.forward_backward(trellis, True)


def resume(trellis):
    cuda.forward(trellis._replace(resumed=trellis.lengths > 0), True)


def decode(trellis):
    cuda.run_sweeps(trellis, directions=1, kept=1, best=True)
    pointers = torch.zeros(1, 1, 1, dtype=torch.int32)
    for source in trellis.source, trellis.source.int():
        cuda.backtrace(pointers, source, trellis.lengths, trellis.lengths, 1)


def differentiate(trellis):
    cuda.covariances(trellis, trellis.scores, trellis.log_arcs.expand(len(trellis.scores), -1))


@pytest.mark.parametrize(
    ("build", "num_states", "dtype", "run", "names"),
    [
        (chain, 16, torch.float32, count, {"_sweeps", "_normalise", "_count"}),
        (chain, 1000, torch.float32, resume, {"_sweeps", "_normalise"}),
        (dense, 128, torch.float32, decode, {"_sweeps", "_trace"}),
        (loop, 300, torch.float32, decode, {"_sweeps", "_trace"}),
        (dense, 128, torch.float32, count, {"_sweeps", "_normalise", "_count"}),
        (loop, 300, torch.float64, count, {"_sweeps", "_normalise", "_count"}),
        (loop, 50_000, torch.float32, count, {"_sweeps", "_normalise", "_count"}),
        (loop, 50_000, torch.float32, decode, {"_sweeps", "_trace"}),
        (loop, 300, torch.float32, differentiate, {"_sweeps", "_normalise", "_count"}),
    ],
)
def test_kernels_compile_for_sm_90(compiled, build, num_states, dtype, run, names):
    run(zeros(build(num_states), dtype=dtype))
    assert {kernel.name for kernel in compiled.values()} == names
    for kernel in compiled.values():
        assert kernel.asm["cubin"]
        assert kernel.metadata.shared <= 99 << 10  # which every GPU since Ampere has


def test_sizes_and_alignment_cause_no_recompilation(compiled):
    for size, frames, num_states in (2, 5, 16), (1, 1, 16), (16, 32, 15), (33, 1000, 13):
        trellis = zeros(chain(num_states), size, frames)
        count(trellis._replace(lengths=torch.ones(size + 1, dtype=torch.int64)[size % 2 :][:size]))
    assert len(compiled) == 3
