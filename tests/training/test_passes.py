import signal

import pytest
from torch import nn

from avsr_torch.training.passes import Batches, Runner


def test_a_job_that_is_terminated_does_not_exit_as_a_success(tmp_path):
    def collect(batch):
        signal.raise_signal(signal.SIGTERM)
        return {}

    with pytest.raises(SystemExit) as stop:
        Runner(tmp_path, "cpu").total("a pass", nn.Module(), Batches([1, 2], int), collect)
    assert stop.value.code == 143
