"""The back end for a device with no float64: it copies each call to the CPU's kernels, and the results back.

`interface.Backend` documents each function. Totals come back in float32.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from avsr_torch.hmm.kernels import cpu
from avsr_torch.hmm.kernels.interface import Trellis
from avsr_torch.hmm.kernels.tables import cached, keep_tables


def _arcs_on_cpu(source: Tensor, target: Tensor, num_states: int, num_junctions: int) -> tuple[Tensor, Tensor]:
    source = source.cpu()
    keep_tables(source)
    return source, target.cpu()


def _to_cpu(argument: Any) -> Any:
    if isinstance(argument, Trellis):
        sizes = argument.log_initial.shape[1], argument.num_junctions
        source, target = cached(_arcs_on_cpu, argument.source, argument.target, *sizes)
        return Trellis._make(map(_to_cpu, argument._replace(source=source, target=target)))
    return argument.cpu() if isinstance(argument, Tensor) else argument


def _through_cpu(function: Callable[..., tuple[Tensor, ...]]) -> Callable[..., tuple[Tensor, ...]]:
    def run(first: Trellis | Tensor, *rest: Any) -> tuple[Tensor, ...]:
        device = (first.scores if isinstance(first, Trellis) else first).device
        results = function(*map(_to_cpu, (first, *rest)))
        return tuple((x.float() if x.dtype == torch.float64 else x).to(device) for x in results)

    return run


def prepare(source: Tensor, target: Tensor, num_states: int, num_junctions: int) -> None:
    """Every call waits for the device anyway."""


forward = _through_cpu(cpu.forward)
forward_backward = _through_cpu(cpu.forward_backward)
covariances = _through_cpu(cpu.covariances)
viterbi_forward = _through_cpu(cpu.viterbi_forward)
backtrace = _through_cpu(cpu.backtrace)
viterbi = _through_cpu(cpu.viterbi)
