"""A product HMM's scores on the CPU, in one pass. Gathers in torch would cost more than the search."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from avsr_torch.hmm.checks import check_range, check_shape, check_tensor
from avsr_torch.hmm.kernels.cpu.launch import count_workers, kernel, launch
from avsr_torch.hmm.kernels.cpu.simd import LANES, take_ticket

_FRAMES_PER_JOB = 32


def joined(scores: Sequence[Tensor], weights: Sequence[Tensor | float], columns: Sequence[Tensor]) -> Tensor:
    """`[B, T, N]`: the sum over streams of `weights` [B, T, 1] times `scores` [B, T, P] at `columns` [N]."""
    for own, read, _ in zip(scores, columns, weights, strict=True):
        check_shape("a stream's scores", own, (*scores[0].shape[:-1], "P"))
        check_tensor("a stream's columns", read, torch.int64, own.device, (len(columns[0]),))
        check_range("a stream's columns", read, 0, own.shape[-1] - 1)
    dtype = reduce(torch.promote_types, (own.dtype for own in scores), torch.float32)
    total = scores[0].new_empty(*scores[0].shape[:-1], len(columns[0]), dtype=dtype)
    exponents = total.new_empty(*total.shape[:-1], len(weights))
    for exponent, weight in zip(exponents.split(1, -1), weights, strict=True):
        exponent[:] = weight
    rows, exponent_rows, *parts = (
        each.to(total.dtype).flatten(0, -2).contiguous().numpy(force=True) for each in (total, exponents, *scores)
    )
    workers = count_workers(len(rows) // _FRAMES_PER_JOB, rows.size // LANES)
    launch(_join, workers, tuple(parts), exponent_rows, torch.stack(list(columns)).numpy().astype(np.uint32), rows)
    return total


@kernel
def _join(
    worker: int, tickets: np.ndarray, scores: tuple, weights: np.ndarray, columns: np.ndarray, total: np.ndarray
) -> None:
    while True:
        first = take_ticket(tickets) * _FRAMES_PER_JOB
        if first >= len(total):
            return
        for frame in range(first, min(first + _FRAMES_PER_JOB, len(total))):
            row, own, read, weight = total[frame], scores[0][frame], columns[0], weights[frame, 0]
            for column in range(len(row)):
                row[column] = weight * own[read[column]] if weight != 0 else weight  # p ** 0 is 1 even where p is 0
            for stream in range(1, len(scores)):
                own, read, weight = scores[stream][frame], columns[stream], weights[frame, stream]
                if weight != 0:
                    for column in range(len(row)):
                        row[column] += weight * own[read[column]]
