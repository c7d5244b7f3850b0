"""The operators' derivatives. Importing this module registers them."""

from math import inf, isfinite
from typing import Any

import torch
from torch import Tensor

from avsr_torch.hmm import ops
from avsr_torch.hmm.kernels.interface import Trellis

_FIELDS = len(Trellis._fields)

Gradients = tuple[Tensor | None, ...]


def sum_by_column(of_states: Tensor, columns: Tensor, scores: Tensor) -> Tensor:
    """Add up values [B, T, S] over the states that read each column of the scores, which gives [B, T, P]."""
    return torch.zeros_like(scores).scatter_add_(2, columns.unsqueeze(1).expand_as(of_states), of_states)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*inputs[: _FIELDS - 1], *output)
    ctx.num_junctions = inputs[_FIELDS - 1]


def _restore(ctx: Any) -> tuple[Trellis, tuple[Tensor, ...]]:
    saved = ctx.saved_tensors
    return Trellis._make((*saved[: _FIELDS - 1], ctx.num_junctions)), saved[_FIELDS - 1 :]


def _scale(grad: Tensor, log_total: Tensor, like: Tensor) -> tuple[Tensor, Tensor | None]:
    """Return the gradient of each sequence's total [B, 1], without whatever -inf made of it downstream.

    Also return the sequences [B, 1] whose total is NaN but which the loss leaves out, as their NaN must not spread.
    That is None if all totals are finite, and checking so needs no device synchronisation.
    """
    if type(log_total) is Tensor and log_total.is_cpu and isfinite(sum(log_total.tolist())):  # tracing uses subclasses
        return grad.to(like.dtype).unsqueeze(1), None
    scale = grad.masked_fill(log_total == -inf, 0).to(like.dtype)[:, None]
    return scale, (scale == 0) & log_total.isnan()[:, None]


def _last_frames(trellis: Trellis) -> Tensor:
    """Return each sequence's last frame [B, 1]; or [B, 0] if there are no frames."""
    frames, lengths = trellis.scores.shape[1], trellis.lengths.to(trellis.scores.device, non_blocking=True)
    return (lengths - 1).clamp(0, frames - 1)[:, None][:, :frames]


def _without(ignored: Tensor | None, gradient: Tensor) -> Tensor:
    """Zero the `ignored` [B, 1] sequences."""
    if ignored is None:
        return gradient
    return gradient.masked_fill(ignored[..., None] if gradient.ndim == 3 else ignored, 0)


def _forward_backward_gradients(
    ctx: Any, grad_total: Tensor | None, grad_posteriors: Tensor | None, grad_counts: Tensor | None
) -> Gradients:
    """The log-likelihood's gradient is the posteriors and the counts, and theirs is a covariance."""
    trellis, (log_total, posteriors, counts) = _restore(ctx)
    scores, columns = trellis.scores, trellis.columns
    for_scores, for_arcs, for_initial, for_final = ctx.needs_input_grad[:4]
    gradients: list[Tensor | None] = [None] * len(ctx.needs_input_grad)
    if grad_total is None and grad_posteriors is None and grad_counts is None:
        return tuple(gradients)

    scale, ignored = _scale(torch.zeros_like(log_total) if grad_total is None else grad_total, log_total, scores)
    of_states, of_arcs = posteriors, counts
    if grad_posteriors is not None or grad_counts is not None:
        state_values = torch.zeros_like(posteriors) if grad_posteriors is None else grad_posteriors
        counted = grad_counts is not None and counts.shape[1] > 0
        arc_values = grad_counts if counted else scores.new_zeros(scores.shape[0], trellis.source.shape[1])
        of_states, of_arcs = ops.covariances.registered(*trellis, state_values, arc_values)
        if grad_total is not None:
            of_states = of_states + posteriors * scale[..., None]
            of_arcs = of_arcs + counts * scale if for_arcs else of_arcs
        if ignored is not None:
            ignored = ignored & (state_values == 0).flatten(1).all(1, keepdim=True)
        scale = torch.ones_like(scale)

    def of_weights(unscaled: Tensor, weights: Tensor) -> Tensor:
        return _without(ignored, unscaled * scale).sum_to_size(weights.shape)

    if for_scores and columns is None:
        gradients[0] = _without(ignored, of_states * scale[..., None])
    if for_scores and columns is not None:
        gradients[0] = _without(ignored, sum_by_column(of_states, columns, scores).mul_(scale.unsqueeze(2)))
    if for_arcs:
        gradients[1] = of_weights(of_arcs, trellis.log_arcs)
    if for_initial:
        gradients[2] = of_weights(of_states[:, :1].sum(1), trellis.log_initial)
    if for_final:
        last = _last_frames(trellis)[..., None].expand(-1, -1, of_states.shape[2])
        gradients[3] = of_weights(of_states.gather(1, last).sum(1), trellis.log_final)
    return tuple(gradients)


def _viterbi_gradients(ctx: Any, grad_score: Tensor | None, *of_indices: None) -> Gradients:
    """The best score's gradient counts what its path uses."""
    trellis, (score, states, arcs) = _restore(ctx)
    scores, columns = trellis.scores, trellis.columns
    gradients: list[Tensor | None] = [None] * len(ctx.needs_input_grad)
    if grad_score is None:
        return tuple(gradients)
    scale, _ = _scale(grad_score, score, scores)

    def tally(used: Tensor, weights: Tensor) -> Tensor:
        counts = scores.new_zeros(len(scores), weights.shape[1] + 1)  # -1 is counted in front, and dropped
        counts = counts.scatter_add(1, used + 1, torch.ones_like(used, dtype=scores.dtype))[:, 1:]
        return (counts * scale).sum_to_size(weights.shape)

    if ctx.needs_input_grad[0]:
        read = states.clamp(min=0)
        if columns is not None:
            read = columns.expand(len(scores), -1).gather(1, read)
        gradients[0] = torch.zeros_like(scores).scatter_(2, read[..., None], scale.where(states >= 0, 0)[..., None])
    if ctx.needs_input_grad[1]:
        gradients[1] = tally(arcs.flatten(1), trellis.log_arcs)
    if ctx.needs_input_grad[2]:
        gradients[2] = tally(states[:, :1], trellis.log_initial)
    if ctx.needs_input_grad[3]:
        gradients[3] = tally(states.gather(1, _last_frames(trellis)), trellis.log_final)
    return tuple(gradients)


def _refuse(ctx: Any, *_: Tensor) -> Gradients:
    raise RuntimeError(
        "posteriors can be differentiated once and log_likelihood twice; higher orders are not supported"
    )


ops.forward_backward.differentiate(_save, _forward_backward_gradients)
ops.viterbi.differentiate(_save, _viterbi_gradients)
torch.library.register_autograd(ops.covariances.registered, _refuse)
