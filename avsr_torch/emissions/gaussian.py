"""A Gaussian mixture for each state."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from avsr_torch.emissions import quadratic
from avsr_torch.emissions.categorical import draw
from avsr_torch.emissions.checks import check_inputs, check_parameters, check_states, checked_sizes
from avsr_torch.emissions.clustering import cluster, cluster_by_context, smoothed
from avsr_torch.hmm.model_parameters import log_rows, shaped
from avsr_torch.hmm.precision import reads_in_float64, writes_in_float64
from avsr_torch.hmm.tracking import can_inspect, is_tracked

if TYPE_CHECKING:
    from avsr_torch.emissions.gaussian_cpu import Components

# float32 products err by about 1e-7 of their largest terms, so up to here scores are right to about 5e-4.
_FLOAT32_REACH = 5000.0
_STARVED_COUNT = 1e-6
_WEIGHT_FLOOR = 1e-5


class GaussianMixture(nn.Module):
    """`mixtures` Gaussians for each of `num_states` states, with "diagonal" or "full" covariance.

    It starts as standard normals. Train it by EM (`statistics`, then `update`) or with an optimiser: any values of the
    parameters give a valid density. Read it through `means`, `covariances` and `weights`, and set it with `assign`.

    >>> GaussianMixture(num_states=5, dim=3, mixtures=2)(torch.randn(4, 100, 3)).shape
    torch.Size([4, 100, 5])
    """

    origin: Tensor
    padding_value = 0.0  # inside the support, and quicker for an `HMM` to fill in than a real frame

    def __init__(self, num_states: int, dim: int, mixtures: int = 1, covariance: str = "diagonal") -> None:
        super().__init__()
        self.num_states, self.dim, self.mixtures = checked_sizes(num_states=num_states, dim=dim, mixtures=mixtures)
        if covariance not in ("diagonal", "full"):
            raise ValueError(f"covariance must be 'diagonal' or 'full', got {covariance!r}")
        self.covariance = covariance
        self.logits = nn.Parameter(torch.zeros(num_states, mixtures))
        self.means = nn.Parameter(torch.zeros(num_states, mixtures, dim))
        # The precision is U' diag(exp(-log_variances)) U, where U is the identity plus the lower triangle of couplings.
        self.log_variances = nn.Parameter(torch.zeros(num_states, mixtures, dim))
        self.couplings = nn.Parameter(torch.zeros(num_states, mixtures, dim, dim)) if covariance == "full" else None
        # Statistics are sums about this point. Only `initialize` moves it, so they add up across updates.
        self.register_buffer("origin", torch.zeros(dim))

    def extra_repr(self) -> str:
        return f"{self.num_states}, {self.dim}, mixtures={self.mixtures}, covariance={self.covariance!r}"

    @property
    def weights(self) -> Tensor:
        """The components' probabilities, [P, M]."""
        return self.logits.softmax(1)

    @property
    @reads_in_float64
    def covariances(self) -> Tensor:
        """Variances [P, M, D], or full matrices [P, M, D, D]."""
        if self.couplings is None:
            return self.log_variances.exp()
        factors = self._factors()
        return (factors @ factors.mT).to(self.means.dtype)

    @torch.no_grad()
    @writes_in_float64
    def assign(
        self, means: Tensor | None = None, covariances: Tensor | None = None, weights: Tensor | None = None
    ) -> None:
        """Set any of the three, in the shapes in which they are read. With one component, its axis may be left out."""
        if means is not None:
            self.means.copy_(shaped("means", means, self.means))
        if weights is not None:
            self.logits.copy_(log_rows("weights", weights, self.logits))
        if covariances is not None:
            like = self.means if self.couplings is None else self.couplings
            self._set_covariances(shaped("covariances", covariances, like), slice(None))

    @reads_in_float64
    def forward(self, features: Tensor, columns: Tensor | None = None) -> Tensor:
        """Log densities [B, T, P] of features [B, T, D], or [B, T, K] for each sequence's own `columns` [B, K].

        A frame that is not finite scores NaN and leaves the gradients alone, so padding may hold anything.
        """
        self._check(features, columns)
        shape = (*features.shape[:2], self.num_states if columns is None else columns.shape[1])
        dtype = self._working_dtype(features)
        states: Tensor | slice = slice(None)
        if columns is None:
            features, columns = features.flatten(0, 1)[None], self._all_columns()
        elif columns.numel() < self.num_states:
            states, columns = columns.flatten(), torch.arange(columns.numel(), device=columns.device).view_as(columns)
        if can_inspect(features) and not is_tracked(features, *self.parameters()):
            from avsr_torch.emissions import gaussian_cpu  # Numba is imported on first use

            return gaussian_cpu.scores(features.to(dtype), columns.long(), self._components(states, dtype)).view(shape)
        with torch.autocast(features.device.type, enabled=False):
            centre = self.means.detach()[states].mean((0, 1), dtype=dtype)
            table, reach = self._coefficients(states, centre)
            # float64 does not cancel however far apart the states are, and no TF32 or bfloat16 setting touches it.
            if can_inspect(reach) and _float32_products_are_exact() and (reach < _FLOAT32_REACH).all():
                table = table.to(dtype)
            return quadratic.scores(features, columns, table, centre, self.couplings is not None).to(dtype).view(shape)

    @torch.no_grad()
    @reads_in_float64
    def statistics(self, features: Tensor, occupancy: Tensor, columns: Tensor | None = None) -> dict[str, Tensor]:
        """The E-step: float64 sums that add up over batches, under `occupancy` [B, T, P], or [B, T, K] with `columns`.

        "counts" is [P, M], "sums" [P, M, D] and "squares" has the shape of `covariances`. Frames with no occupancy may
        hold anything.
        """
        self._check(features, columns, occupancy)
        if columns is None:
            features, occupancy = features.flatten(0, 1)[None], occupancy.flatten(0, 1)[None]
            columns = self._all_columns()
        origin, full, dtype = self.origin.double(), self.couplings is not None, self._working_dtype(features)
        if can_inspect(features):
            from avsr_torch.emissions import gaussian_cpu

            components = self._components(slice(None), dtype)
            parts = gaussian_cpu.moments(
                features.to(dtype), occupancy.to(dtype), columns.long(), components, origin, full
            )
        else:
            parts = quadratic.moments(
                features, occupancy, columns, self._coefficients(slice(None), origin)[0], origin, full
            )
        return {name: part.contiguous() for name, part in zip(("counts", "sums", "squares"), parts, strict=True)}

    @torch.no_grad()
    @writes_in_float64
    def update(self, statistics: Mapping[str, Tensor], variance_floor: float = 1e-6, prior_count: float = 0.0) -> int:
        """The M-step. A state or component that no frame visited keeps its mean and covariance.

        Args:
            statistics: The sum of any number of results of `statistics`.
            variance_floor: No variance falls below this fraction of the data's overall variance. The default only
                prevents collapse; 0.01 or more suits speech.
            prior_count: Each covariance is estimated as if this many more frames had shown the pooled variance within
                components, which steadies states that have few frames.

        Returns:
            How many variances were raised to the floor. A full covariance has one for each of its principal axes.
        """
        if variance_floor <= 0 or prior_count < 0:
            raise ValueError(f"expected variance_floor > 0 and prior_count >= 0, got {variance_floor}, {prior_count}")
        full = self.couplings is not None
        counts = shaped("statistics['counts']", statistics["counts"], self.logits)
        sums = shaped("statistics['sums']", statistics["sums"], self.means)
        like = self.means if self.couplings is None else self.couplings
        squares = shaped("statistics['squares']", statistics["squares"], like)
        seen = counts > _STARVED_COUNT
        if not seen.any():
            return 0
        total = counts.sum()
        power = (squares.diagonal(dim1=2, dim2=3) if full else squares).sum((0, 1)) / total
        overall = power - (sums.sum((0, 1)) / total).square()
        # A constant feature has only rounding noise for a variance. One wide variance for all states neutralises it.
        floor = torch.where(overall > 1e-13 * power, variance_floor * overall, 1.0).maximum(1e-13 * power)

        count = counts[seen][:, None]
        means = sums[seen] / count
        if full:
            scatter = squares[seen] - sums[seen][:, :, None] * means[:, None]
            pooled = scatter.sum(0).diagonal().diag() / total
            covariances = (scatter + prior_count * pooled) / (count[..., None] + prior_count)
            covariances, floored = _floor_matrices(covariances, floor)
        else:
            scatter = squares[seen] - sums[seen] * means
            covariances = (scatter + prior_count * scatter.sum(0) / total) / (count + prior_count)
            covariances, floored = covariances.maximum(floor), (covariances < floor).sum()
        self._set_covariances(covariances, seen)
        self.means[seen] = (means + self.origin).to(self.means.dtype)
        visited = seen.any(1)
        weights = counts[visited] / counts[visited].sum(1, keepdim=True)
        self.logits[visited] = weights.clamp(min=_WEIGHT_FLOOR).log().to(self.logits.dtype)
        return int(floored)

    @torch.no_grad()
    def split(self, mixtures: int) -> "GaussianMixture":
        """A copy with `mixtures` components, made by halving each state's heaviest component again and again."""
        if mixtures < self.mixtures:
            raise ValueError(f"cannot split {self.mixtures} components into {mixtures}")
        grown = GaussianMixture(self.num_states, self.dim, mixtures, self.covariance).to(self.means)
        grown.origin.copy_(self.origin)
        for new, old in zip(grown.parameters(), self.parameters(), strict=True):
            new[:, : self.mixtures] = old
        states = torch.arange(self.num_states, device=self.means.device)
        for added in range(self.mixtures, mixtures):
            heaviest = grown.logits[:, :added].argmax(1)
            grown.logits[states, heaviest] -= math.log(2)
            for parameter in grown.parameters():
                parameter[:, added] = parameter[states, heaviest]
            step = 0.2 * (0.5 * grown.log_variances[:, added]).exp()
            grown.means[states, heaviest] += step
            grown.means[:, added] -= step
        return grown

    @torch.no_grad()
    @writes_in_float64
    def initialize(self, frames: Tensor, states: Tensor | None = None) -> None:
        """Start from k-means on frames [N, D] in time order. `states` [N] has those that are known, else -1."""
        self._check(frames[None], None)
        self.origin.copy_(frames.mean(0, dtype=torch.float64))
        points = frames.double() - self.origin
        # Steps between frames measure the noise within a state, whatever each feature's unit.
        points = points / points.diff(dim=0).square().mean(0).sqrt().nan_to_num().clamp(min=1e-100)
        if self.mixtures > 1 and (states is None or (states < 0).all()):
            states = cluster_by_context(points, self.num_states, self.mixtures)
        else:
            states = cluster(smoothed(points), self.num_states, states, restarts=2)
        components = states * self.mixtures
        for members in states.argsort().split(states.bincount().tolist()):
            components[members] += cluster(points[members], self.mixtures)

        flat = GaussianMixture(self.logits.numel(), self.dim, 1, self.covariance).to(self.means)
        flat.origin.copy_(self.origin)
        sums = flat.statistics(frames[:, None], frames.new_ones(len(frames), 1, 1), components[:, None])
        sums = {name: value.view(*self.logits.shape, *value.shape[2:]) for name, value in sums.items()}
        # A component that k-means left empty starts as the whole data's Gaussian.
        self.update({name: value.sum((0, 1)).expand_as(value) for name, value in sums.items()})
        self.update(sums, prior_count=1)

    @torch.no_grad()
    @reads_in_float64
    def sample(self, states: Tensor) -> Tensor:
        """A frame [..., D] drawn from each of `states` [...]."""
        check_states(states, self.num_states)
        chosen = states.flatten() * self.mixtures + draw(self.weights, states.flatten())
        noise = torch.randn(len(chosen), self.dim, dtype=self.means.dtype, device=states.device)
        if self.couplings is None:
            noise *= (0.5 * self.log_variances).exp().flatten(0, 1)[chosen]
        else:
            groups = chosen.argsort().split(chosen.bincount(minlength=self.logits.numel()).tolist())
            for factor, members in zip(self._factors().flatten(0, 1).to(noise.dtype), groups, strict=True):
                noise[members] = noise[members] @ factor.T
        return (self.means.flatten(0, 1)[chosen] + noise).view(*states.shape, self.dim)

    def _all_columns(self) -> Tensor:
        return torch.arange(self.num_states, device=self.means.device)[None]

    def _working_dtype(self, features: Tensor) -> torch.dtype:
        return torch.float64 if torch.float64 in (features.dtype, self.means.dtype) else torch.float32

    def _constants(self, states: Tensor | slice) -> Tensor:
        """Each component's log weight plus its log density at its mean, [P, M] in float64."""
        log_volumes = self.log_variances[states].sum(2, dtype=torch.float64) + self.dim * math.log(2 * math.pi)
        return self.logits[states].log_softmax(1, torch.float64) - 0.5 * log_volumes

    def _components(self, states: Tensor | slice, dtype: torch.dtype) -> "Components":
        from avsr_torch.emissions.gaussian_cpu import Components

        whitening = (-0.5 * self.log_variances[states].to(dtype)).exp_().mul_(math.sqrt(0.5))
        if self.couplings is not None:
            whitening = (self._unit_triangles(self.couplings[states]) * whitening[..., None]).flatten(2)
        parts = self.means[states], whitening, self._constants(states)
        return Components(*(part.to(dtype).contiguous().numpy(force=True) for part in parts))

    def _coefficients(self, states: Tensor | slice, centre: Tensor) -> tuple[Tensor, Tensor]:
        """Each component's log density as float64 coefficients [P, M, F] of the monomials of `frame - centre`.

        Also the size [P, M] of the terms that cancel for a frame near that component.
        """
        means, constant = self.means[states].double() - centre, self._constants(states)
        precisions = (-self.log_variances[states].double()).exp()
        if self.couplings is None:
            linear = means * precisions
            reach = (means * linear).sum(2)
            return torch.cat([-0.5 * precisions, linear, (constant - 0.5 * reach)[..., None]], 2), reach
        whiten = self._unit_triangles(self.couplings[states]) * precisions.sqrt()[..., None]
        affine = torch.cat([whiten, -whiten @ means[..., None]], 3)
        matrix = affine.mT @ affine
        row, column, multiplicity = quadratic.monomial_pairs(self.dim, means.device)
        table = -0.5 * multiplicity * matrix[..., row, column]
        table[..., self.dim] += constant
        extent = means.detach().abs() + self._factors(states).detach().norm(dim=3)
        return table, (extent[..., None] * matrix.detach()[..., :-1, :-1].abs() * extent[:, :, None]).sum((2, 3))

    def _unit_triangles(self, couplings: Tensor) -> Tensor:
        return couplings.double().tril(-1) + torch.eye(self.dim, device=couplings.device)

    def _factors(self, states: Tensor | slice = slice(None)) -> Tensor:
        """The full covariances' Cholesky factors, in float64."""
        assert self.couplings is not None
        deviations = (0.5 * self.log_variances[states].double()).exp().diag_embed()
        return torch.linalg.solve_triangular(self._unit_triangles(self.couplings[states]), deviations, upper=False)

    def _set_covariances(self, covariances: Tensor, where: Tensor | slice) -> None:
        if self.couplings is None:
            if (covariances <= 0).any():
                raise ValueError(f"variances must be positive, got {float(covariances.min())}")
            self.log_variances[where] = covariances.log().to(self.means.dtype)
            return
        factors, failures = torch.linalg.cholesky_ex(covariances)
        if failures.any():
            raise ValueError(f"covariances must be positive definite, but {failures.nonzero()[0].tolist()} is not")
        deviations = factors.diagonal(dim1=-2, dim2=-1)
        triangles = torch.linalg.solve_triangular(factors, deviations.diag_embed(), upper=False, left=False)
        self.couplings[where] = triangles.tril(-1).to(self.means.dtype)
        self.log_variances[where] = 2 * deviations.log().to(self.means.dtype)

    def _check(self, features: Tensor, columns: Tensor | None, occupancy: Tensor | None = None) -> None:
        if features.ndim != 3 or features.shape[2] != self.dim:
            raise ValueError(f"features must have shape [B, T, {self.dim}], got {list(features.shape)}")
        shape, device = (self.num_states, self.mixtures, self.dim), self.means.device
        check_parameters(self, device, logits=shape[:2], means=shape, log_variances=shape, origin=shape[2:])
        if self.couplings is not None:
            check_parameters(self, device, couplings=(*shape, self.dim))
        check_inputs(features, self.means, columns, occupancy)


def _float32_products_are_exact() -> bool:
    return torch.backends.mkldnn.matmul.fp32_precision in ("none", "ieee")  # type: ignore[attr-defined]


def _floor_matrices(covariances: Tensor, floor: Tensor) -> tuple[Tensor, Tensor]:
    """The likeliest covariances [N, D, D] that are nowhere narrower than diag(floor), and how many axes were."""
    narrow = torch.linalg.cholesky_ex(covariances - floor.diag()).info != 0
    scale = floor.sqrt().outer(floor.sqrt())
    values, vectors = torch.linalg.eigh(covariances[narrow] / scale)
    covariances[narrow] = (vectors * values.clamp(min=1)[:, None]) @ vectors.mT * scale
    return covariances, (values < 1).sum()
