"""Builders of common graphs, for a whole batch at once. Padded rows and their lengths may also be a ragged list."""

from math import inf, log
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from avsr_torch.hmm.batch import Lengths
from avsr_torch.hmm.checks import as_indices, check_floating, check_range, check_shape
from avsr_torch.hmm.graph import Graph, Indices, reading_table
from avsr_torch.hmm.precision import widest_float
from avsr_torch.hmm.structure import Structure


def chain(columns: Indices, lengths: Lengths = None, log_steps: Tensor | None = None) -> Graph:
    """Left-to-right chains that start in their first state and end in their last.

    Args:
        columns: [S] for one chain, or [B, S] for one a sequence: the score column that each state reads.
        lengths: [B], each chain's number of states. Columns past it are ignored.
        log_steps: [R], the weights of staying, advancing one state, skipping one and so on; or [P, R], for the states
            of each column. They get gradients. By default a state stays or advances, each with probability 0.5.

    >>> chain([[0, 1, 2], [2, 1, -1]], lengths=[3, 2]).columns
    tensor([[0, 1, 2],
            [2, 1, 2]])
    """
    columns, lengths = _as_rows("columns", columns, lengths)
    check_shape("columns", columns, *([("B", "S"), ("S",)] if lengths is None else [("B", "S")]))
    if log_steps is None:
        log_steps = torch.full((2,), log(0.5), dtype=widest_float(columns.device), device=columns.device)
    check_floating("log_steps", log_steps)
    columns = columns.to(log_steps.device)
    check_shape("log_steps", log_steps, ("R",), ("P", "R"))
    states = torch.arange(columns.shape[-1], device=columns.device)
    steps = torch.arange(log_steps.shape[-1], device=columns.device)[:, None]
    ahead = _checked_counts(lengths, columns) - 1 - states  # states left before the end
    columns = columns.where(ahead >= 0, columns[..., :1])
    check_range("columns", columns, 0, len(log_steps) - 1 if log_steps.ndim == 2 else inf)
    weight_index = steps + columns[..., None, :] * (len(steps) if log_steps.ndim == 2 else 0)
    graph = Graph.from_arcs(
        states.where(steps <= ahead[..., None, :], -1).flatten(-2),
        (states + steps).flatten(),
        log_steps.flatten(),
        ((states == 0) & (ahead >= 0)).to(log_steps.dtype).log(),
        (ahead == 0).to(log_steps.dtype).log(),
        columns=columns,
        weight_index=weight_index.flatten(-2),
    )
    return reading_table(graph, log_steps) if log_steps.ndim == 2 else graph


def ctc(targets: Indices, lengths: Lengths = None, blank: int = 0) -> Graph:
    """The CTC lattices of `targets` [B, U] with `lengths` [B]: state 2u + 1 is token u, and even states are blanks.

    `-log_likelihood(log_probs, ctc(targets, target_lengths), lengths)` is `ctc_loss` with no reduction, batch first.
    """
    targets, lengths = _as_rows("targets", targets, lengths)
    check_shape("targets", targets, ("B", "U"))
    # Building waits for a device anyway, and on arrays this small NumPy has a fraction of torch's overhead.
    tokens, counts = (x.numpy(force=True) for x in (targets, _checked_counts(lengths, targets)))
    size = 2 * tokens.shape[1] + 1
    states, steps = np.arange(size), np.arange(3)[:, None]
    ahead = 2 * counts - states
    real = ahead[:, 1::2] > 0
    if (real & (tokens == blank)).any():
        raise ValueError(f"targets must not hold the blank, {blank}, within their lengths")
    columns = np.full_like(ahead, blank)
    columns[:, 1::2] = np.where(real, tokens, blank)
    last_column = check_range("targets and blank", torch.from_numpy(columns), 0)
    exists = steps <= ahead[:, None]
    exists[:, 2, :-2] &= columns[:, 2:] != columns[:, :-2]  # only a blank between different tokens can be skipped
    source, target = (
        torch.from_numpy(np.where(exists, end, -1).reshape(len(tokens), 3 * size)) for end in (states, states + steps)
    )
    log_initial, log_final = (
        torch.from_numpy(np.where(exists[:, 0] & (distance < 2), np.float32(0), np.float32(-inf)))
        for distance in (states, ahead)
    )
    structure = Structure(source, target, None, None, torch.from_numpy(columns), size, 0, last_column + 1, len(tokens))
    graph = Graph(structure, log_initial.new_zeros(3 * size), log_initial, log_final)
    return graph if targets.is_cpu else graph.to(targets.device)


def minimum_duration(graph: Graph, frames: int | Indices) -> Graph:
    """Make every visit to a state last at least `frames`: one number for all, or [P], one for each score column.

    Each state becomes a run of copies that read its column, so `columns[states]` names a path's original columns. The
    steps within a run cost nothing, so a normalised graph stays normalised. Labels and gradients carry over.
    """
    structure, device = graph.structure, graph.device
    frames = as_indices("frames", frames, device)
    check_shape("frames", frames, (), ("P",))
    if frames.ndim and len(frames) < structure.num_columns:
        raise ValueError(f"frames must have an entry for each of {structure.num_columns} columns, got {len(frames)}")
    check_range("frames", frames, 1)
    columns = structure.spelled_out("columns")
    copies = frames[columns] if frames.ndim else frames.expand_as(columns)
    last = copies.cumsum(1) - 1
    first = last - copies + 1
    size = int(last.max()) + 1
    states = torch.arange(size, device=device).repeat(len(last), 1)
    owner = torch.searchsorted(last, states).clamp(max=graph.num_states - 1)

    def renumbered(nodes: Tensor, copy: Tensor) -> Tensor:
        junctions = size + torch.arange(graph.num_junctions, device=device).expand(len(copy), -1)
        return pad(torch.cat([copy, junctions], 1), (1, 0), value=-1).gather(1, nodes + 1)

    def placed(weights: Tensor, copy: Tensor) -> Tensor:
        weights = torch.atleast_2d(weights).take_along_dim(owner, 1).where(states == copy.gather(1, owner), -inf)
        return weights[0] if graph.batch_size is None else weights

    def unbatched(indices: Tensor) -> Tensor:
        return indices[0] if structure.batch_size is None else indices

    source = renumbered(structure.source, last)
    target = source.where(structure.source == structure.target, renumbered(structure.target, first))
    free = graph.log_weights.shape[-1]
    return Graph.from_arcs(
        unbatched(torch.cat([source, states.where(states < last.gather(1, owner), -1)], 1)),
        unbatched(torch.cat([target, states + 1], 1)),
        pad(graph.log_weights, (0, 1)),
        placed(graph.log_initial, first),
        placed(graph.log_final, last),
        columns=unbatched(columns.gather(1, owner)),
        num_junctions=graph.num_junctions,
        weight_index=unbatched(pad(structure.spelled_out("weight_index"), (0, size), value=free)),
        labels=None if structure.labels is None else unbatched(pad(structure.labels, (0, size), value=-1)),
    )


def _as_rows(name: str, rows: Any, lengths: Lengths) -> tuple[Tensor, Lengths]:
    """A list of rows may be ragged, and then gives its own lengths."""
    if lengths is not None or not isinstance(rows, list | tuple) or not rows or torch.as_tensor(rows[0]).ndim != 1:
        return as_indices(name, rows), lengths
    lengths = [len(row) for row in rows]
    if all(isinstance(row, list) for row in rows):  # one conversion, and not one for each row
        longest = max(lengths)
        return as_indices(name, np.array([row + [0] * (longest - len(row)) for row in rows])), lengths
    return pad_sequence([as_indices(name, row) for row in rows], batch_first=True), lengths


def _checked_counts(lengths: Lengths, rows: Tensor) -> Tensor:
    """How many entries of each of the rows [..., N] count, as [..., 1]."""
    if lengths is None:
        return rows.new_full((*rows.shape[:-1], 1), rows.shape[-1])
    lengths = as_indices("lengths", lengths, rows.device)
    check_shape("lengths", lengths, (len(rows),))
    check_range("lengths", lengths, 0, rows.shape[1])
    return lengths[:, None]
