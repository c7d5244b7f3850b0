import pytest
import torch

from avsr_torch.hmm import kernels
from tests.hmm.oracle import BACKENDS


@pytest.fixture(params=BACKENDS)
def backend(request):
    return request.param


@pytest.fixture
def device(backend, monkeypatch):
    """Run a test on every back end, seeded. Its tensors go on this device."""
    module = pytest.importorskip(f"avsr_torch.hmm.kernels.{backend}")
    monkeypatch.setattr(kernels, "backend_for", lambda _: module)
    torch.manual_seed(0)
    return torch.device(BACKENDS[backend])
