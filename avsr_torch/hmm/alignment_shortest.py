"""Shortest paths. Each arc sees the one before it at once, so a chain takes one pass and not one for each state."""

import numpy as np

from avsr_torch.hmm.kernels.cpu.launch import compiled


@compiled
def relax(
    frames: np.ndarray,  # [B, S + J]: the fewest frames known to reach each node, lowered in place
    source: np.ndarray,  # [B, A], in rising order; -1 where there is no arc
    target: np.ndarray,  # [B, A]
    num_states: int,
) -> None:
    for b in range(len(frames)):
        changed = True
        while changed:
            changed = False
            for arc in range(source.shape[1]):
                tail, head = source[b, arc], target[b, arc]
                cost = 1 if head < num_states else 0
                if tail >= 0 and frames[b, tail] + cost < frames[b, head]:
                    frames[b, head], changed = frames[b, tail] + cost, True
