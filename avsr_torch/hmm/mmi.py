"""Lattice-free maximum mutual information: sequence training against every sentence that a grammar allows."""

from math import inf

from torch import Tensor, nn

from avsr_torch.hmm.batch import Lengths
from avsr_torch.hmm.checks import check_floating, check_shape
from avsr_torch.hmm.functional import log_likelihood
from avsr_torch.hmm.graph import Graph


class LatticeFreeMMI(nn.Module):
    """The loss -log p(transcript | frames), summed exactly over both graphs' paths.

    The numerator holds the transcript's paths, with the weights that the denominator gives them, the grammar's
    included. The loss is then never negative. Leaving a fixed weight out shifts the loss, but not its gradients.

    Args:
        scale: multiplies the scores. Below 1, wrong sentences keep some probability, so that clips which are
            already recognised still teach something.

    >>> import torch
    >>> either = Graph.from_dense(torch.eye(2).log(), torch.tensor([0.5, 0.5]).log())
    >>> first = either.with_weights(log_initial=torch.tensor([0.5, 0.0]).log())
    >>> LatticeFreeMMI()(torch.zeros(1, 4, 2), first, either)
    tensor([0.6931])
    """

    def __init__(self, scale: float = 1.0) -> None:
        super().__init__()
        if not 0 < scale < inf:
            raise ValueError(f"scale must be a positive number, got {scale}")
        self.scale = scale

    def forward(
        self,
        scores: Tensor,
        numerator: Graph,
        denominator: Graph,
        lengths: Lengths = None,
        columns: Tensor | None = None,
    ) -> Tensor:
        """Return the loss [B] of scores [B, T, P]: 0, with no gradient, for a sequence that either graph can't hold.

        With `columns` [B, K], the numerator reads those K of each sequence's columns, in place of all P.
        """
        check_floating("scores", scores)
        check_shape("scores", scores, ("B", "T", "P"))
        own = scores = scores * self.scale
        if columns is not None:
            check_shape("columns", columns, (len(scores), "K"))
            own = scores.gather(2, columns.long()[:, None].expand(-1, scores.shape[1], -1))
        said, anything = log_likelihood(own, numerator, lengths), log_likelihood(scores, denominator, lengths)
        return (anything - said).masked_fill((said == -inf) | (anything == -inf), 0.0)
