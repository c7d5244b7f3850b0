"""Paths drawn from the posterior: filter forwards, then sample backwards."""

import torch
from torch import Tensor

from avsr_torch.hmm.batch import Lengths, make_trellis
from avsr_torch.hmm.chunks import forward
from avsr_torch.hmm.graph import Graph
from avsr_torch.hmm.kernels.validation import checked_trellis


@torch.no_grad()
def sample_paths(scores: Tensor, graph: Graph, lengths: Lengths = None, samples: int = 1) -> Tensor:
    """Draw states [samples, B, T] from p(path | frames): -1 past each length, and throughout where there is no path.

    `torch.manual_seed` makes the draws repeatable. The walk back runs on the CPU, whatever the scores' device.
    """
    from avsr_torch.hmm.sampling_walk import walk_back  # Numba is imported on first use

    if samples < 1:
        raise ValueError(f"samples must be at least 1, got {samples}")
    trellis = checked_trellis(make_trellis(scores, graph, lengths))
    log_filtered = forward(scores, graph, lengths).log_filtered
    # Node n's incoming arcs are entries starts[n] to starts[n + 1] - 1. Padding arcs sort before them all.
    target, order = trellis.target.sort(stable=True)
    nodes = torch.arange(graph.num_states + graph.num_junctions + 1, device=graph.device)
    starts = torch.searchsorted(target, nodes.repeat(len(target), 1))
    arguments = (
        log_filtered,
        trellis.log_final.detach().cpu().double(),
        trellis.lengths,
        starts,
        trellis.source.gather(1, order),
        trellis.log_arcs.detach().take_along_dim(order, 1).cpu().double(),
        torch.rand(samples, *scores.shape[:2], 2 if graph.num_junctions else 1, dtype=torch.float64, device="cpu"),
    )
    return torch.from_numpy(walk_back(*(x.cpu().contiguous().numpy() for x in arguments))).to(scores.device)
