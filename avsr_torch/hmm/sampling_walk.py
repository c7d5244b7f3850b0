"""The backward walk of posterior sampling. Each step depends on the last, and reads only one node's incoming arcs."""

import numpy as np

from avsr_torch.hmm.kernels.cpu.launch import compiled


@compiled
def _accumulate(log_odds: np.ndarray, count: int) -> float:
    """Turn the first `count` entries into running sums of their odds, and return the log of their total."""
    top = -np.inf
    for i in range(count):
        top = max(top, log_odds[i])
    if top == -np.inf:
        return top
    total = 0.0
    for i in range(count):
        total += np.exp(log_odds[i] - top)
        log_odds[i] = total
    return top + np.log(total)


@compiled
def _pick(log_odds: np.ndarray, count: int, uniform: float) -> int:
    """Draw one of the first `count` entries, or -1 if none is possible."""
    if _accumulate(log_odds, count) > -np.inf:
        for i in range(count):
            if log_odds[i] > uniform * log_odds[count - 1]:
                return i
    return -1


@compiled
def walk_back(
    log_filtered: np.ndarray,  # [B, T, S]
    log_final: np.ndarray,  # [1 or B, S]
    lengths: np.ndarray,  # [B]
    starts: np.ndarray,  # [1 or B, S + J + 1]
    sources: np.ndarray,  # [1 or B, A], sorted by target
    log_arcs: np.ndarray,  # [1 or B, A], likewise
    uniforms: np.ndarray,  # [N, B, T, arcs in a step]
) -> np.ndarray:
    num_states = log_filtered.shape[2]
    paths = np.full(uniforms.shape[:3], -1, np.int64)
    log_odds, inner = np.empty((2, max(num_states, sources.shape[1])))
    for b in range(len(lengths)):
        start, source, log_arc = starts[b % len(starts)], sources[b % len(sources)], log_arcs[b % len(log_arcs)]
        last = lengths[b] - 1
        for n in range(len(paths) if last >= 0 else 0):
            for state in range(num_states):
                log_odds[state] = log_filtered[b, last, state] + log_final[b % len(log_final), state]
            node = _pick(log_odds, num_states, uniforms[n, b, last, 0])
            t, hop = last, 0
            while node >= 0:
                if node < num_states:
                    paths[n, b, t] = node
                    t, hop = t - 1, 0
                    if t < 0:
                        break
                first, count = start[node], start[node + 1] - start[node]
                for i in range(count):
                    before = source[first + i]
                    if before < num_states:
                        log_odds[i] = log_arc[first + i] + log_filtered[b, t, before]
                    else:
                        for arc in range(start[before], start[before + 1]):
                            inner[arc - start[before]] = log_arc[arc] + log_filtered[b, t, source[arc]]
                        log_odds[i] = log_arc[first + i] + _accumulate(inner, start[before + 1] - start[before])
                chosen = _pick(log_odds, count, uniforms[n, b, t, hop])
                node, hop = source[first + chosen] if chosen >= 0 else -1, 1
    return paths
