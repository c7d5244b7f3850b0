"""k-means, to give EM a start."""

import math

import torch
from torch import Tensor

_SAMPLE_PER_CLUSTER = 200
_ROUNDS = 10


def cluster(points: Tensor, count: int, known: Tensor | None = None, restarts: int = 1) -> Tensor:
    """A cluster for each point [N, D]. Where `known` [N] is not negative it is kept, and anchors its cluster."""
    if known is None:
        known = torch.full_like(points[:, 0], -1, dtype=torch.long)
    labelled = known >= 0
    if count == 1 or labelled.all():
        return known.clamp(min=0)
    anchors, sizes = _means(points[labelled], known[labelled], count)
    sample = points[torch.randperm(len(points), device=points.device)[: count * _SAMPLE_PER_CLUSTER]]
    trials = []
    for _ in range(restarts):
        centres = _seed(sample, anchors, sizes > 0)
        for _ in range(_ROUNDS):
            distances, nearest = torch.cdist(sample, centres).min(1)
            means, members = _means(sample, nearest, count)
            centres = means.where(((members > 0) & (sizes == 0))[:, None], centres)
        trials.append((float(distances.square().sum()), centres))
    centres = min(trials, key=lambda trial: trial[0])[1]
    return known.where(labelled, torch.cat([torch.cdist(part, centres).argmin(1) for part in points.split(8192)]))


def cluster_by_context(points: Tensor, count: int, parts: int) -> Tensor:
    """Clusters of about `parts` pieces each, which need not be near one another, for points [N, D] in time order.

    The components of one state have the same neighbours in time, so pieces are grouped by their neighbours.
    """
    size = count * parts
    pieces = cluster(points, size)
    steps = (pieces[:-1] * size + pieces[1:]).bincount(minlength=size * size).view(size, size).float()
    contexts = torch.nn.functional.normalize(torch.cat([steps, steps.T], 1).sqrt())
    return cluster(contexts, count, restarts=2)[pieces]


def smoothed(points: Tensor) -> Tensor:
    """Centred points [N, D] in time order, each with a random share of its neighbours added.

    Where states last but overlap, neighbours average the noise away. A feature's correlation from frame to frame shows
    that case: it is near 0 if states do not last, and near 1 if they are clear already. The share differs from call to
    call, and so do the starts that come of it.
    """
    correlation = ((points[1:] * points[:-1]).sum(0) / points.square().sum(0)).nan_to_num().clamp(0, 1)
    share = 4 * correlation * (1 - correlation) * torch.rand((), device=points.device)
    result = points.clone()
    for lag in 1, 2:
        result[lag:] += share**lag * points[:-lag]
        result[:-lag] += share**lag * points[lag:]
    return result


def _seed(points: Tensor, anchors: Tensor, anchored: Tensor) -> Tensor:
    """Greedy k-means++: of a few points drawn far from the centres so far, take the one that helps most."""
    centres = anchors.clone()
    cost = torch.cdist(points, anchors).square().where(anchored, torch.inf).amin(1)
    for index in (~anchored).nonzero().flatten().tolist():
        odds = cost.nan_to_num(posinf=1) + 1e-30
        candidates = points[odds.multinomial(2 + int(math.log(len(anchors))), replacement=True)]
        costs = torch.cdist(candidates, points).square().minimum(cost)
        best = costs.sum(1).argmin()
        centres[index], cost = candidates[best], costs[best]
    return centres


def _means(points: Tensor, clusters: Tensor, count: int) -> tuple[Tensor, Tensor]:
    sizes = clusters.bincount(minlength=count)
    return points.new_zeros(count, points.shape[1]).index_add_(0, clusters, points) / sizes.clamp(min=1)[:, None], sizes
