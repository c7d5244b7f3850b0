"""Learnable transitions on a fixed set of allowed arcs."""

from collections.abc import Callable
from math import inf
from numbers import Integral
from typing import Self

import torch
from torch import Tensor, nn

from avsr_torch.hmm.checks import as_tensor, check_shape
from avsr_torch.hmm.graph import Graph
from avsr_torch.hmm.tracking import Watch


class LearnedGraph(nn.Module):
    """What `HMM` and `CRF` share. Masks forbid arcs, so the parameters stay finite under any optimiser."""

    num_states: int
    transition_logits: nn.Parameter
    initial_logits: nn.Parameter
    allowed_arcs: Tensor
    allowed_starts: Tensor
    allowed_ends: Tensor
    _built_from = Watch()

    def __init__(self, num_states: int) -> None:
        super().__init__()
        if not isinstance(num_states, Integral) or num_states < 1:
            raise ValueError(f"num_states must be a positive integer, got {num_states!r}")
        self.num_states = int(num_states)
        self.transition_logits = nn.Parameter(torch.zeros(num_states, num_states))
        self.initial_logits = nn.Parameter(torch.zeros(num_states))
        self.register_buffer("allowed_arcs", torch.ones(num_states, num_states, dtype=torch.bool))
        self.register_buffer("allowed_starts", torch.ones(num_states, dtype=torch.bool))
        self.register_buffer("allowed_ends", torch.ones(num_states, dtype=torch.bool))
        self.register_load_state_dict_post_hook(LearnedGraph._rebuild)
        self._rebuild()

    def restrict(self, arcs: Tensor | None = None, starts: Tensor | None = None, ends: Tensor | None = None) -> Self:
        """Set which arcs [from, to], first states [S] and last states [S] are allowed, as booleans."""
        masks = []
        for name, given in ("arcs", arcs), ("starts", starts), ("ends", ends):
            mask = getattr(self, f"allowed_{name}")
            if given is not None:
                given = as_tensor(given)
                check_shape(name, given, mask.shape)
                if not given.any() or (given != given.bool()).any():
                    raise ValueError(f"{name} must be booleans of which some are true, got {given.unique().tolist()}")
                masks.append((mask, given))
        for mask, given in masks:
            mask.copy_(given)
        self._rebuild()
        return self

    def _graph(self, log_transitions: Tensor, log_initial: Tensor, log_final: Tensor) -> Graph:
        if self._built_from.sees_change(self.allowed_arcs):
            self._rebuild()
        return Graph(
            self._structure,
            log_transitions.where(self.allowed_arcs, -inf).flatten(),
            log_initial.where(self.allowed_starts, -inf),
            log_final.where(self.allowed_ends, -inf),
        )

    @torch.inference_mode(False)  # the structure is kept, and a later call may need to save it for a backward pass
    def _rebuild(self, *_: object) -> None:
        """Build the structure whenever the masks change or move, so that no call has to wait for the device."""
        if self.allowed_arcs.is_meta:
            return
        log_arcs = self.allowed_arcs.float().log()
        self._structure = Graph.from_dense(log_arcs, log_arcs[0]).structure
        self._built_from = Watch(self.allowed_arcs)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(fn, recurse)
        self._rebuild()
        return self
