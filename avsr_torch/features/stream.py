"""A stream: from a source's raw features to standardised features on the common clock."""

from collections.abc import Mapping, Sequence
from typing import cast

import torch
from torch import Tensor, nn

from avsr_torch.features.checks import check_source
from avsr_torch.features.projections import LDA, PCA, Standardise
from avsr_torch.features.protocols import Source
from avsr_torch.features.signal import Signal, clock, interpolate, neighbours, remove_sliding_mean, with_deltas


class Stream(nn.Module):
    """The steps, in order: sliding mean, PCA, cubic interpolation, deltas or LDA, standardisation.

    Args:
        source: extracts the raw features, and learns nothing from the training set.
        mean_window: seconds before and after each frame over which a mean is removed, or None.
        components: how many principal components to keep of each of the source's `dims`. Others are kept whole.
        context: how many frames the deltas or the LDA read, centred on each frame.
        step: the distance between those frames, in frames of the common clock.
        hold: repeat the nearest frame instead of interpolating, which repeats the scores too.
        discriminants: the number of features that LDA makes of the stacked frames. None appends deltas instead.
        deltas_only: how many of the first raw features give their deltas but not themselves, as suits an energy.
    """

    def __init__(
        self,
        source: Source,
        mean_window: Sequence[float] | None = None,
        components: Mapping[str, int] | None = None,
        context: int = 5,
        step: int = 1,
        discriminants: int | None = None,
        hold: bool = False,
        deltas_only: int = 0,
    ) -> None:
        super().__init__()
        check_source(source)
        if context < 3 or context % 2 == 0 or step < 1:
            raise ValueError(f"expected an odd context of 3 or more and a step of 1 or more, got {context} and {step}")
        self.source, self.context, self.step, self.discriminants = source, context, step, discriminants
        self.hold, self.deltas_only = hold, deltas_only
        self.mean_window = None if mean_window is None else tuple(mean_window)
        self.components = {name: count for name, count in (components or {}).items() if name in source.dims}
        pca = {name: PCA(source.dims[name], count) for name, count in self.components.items()}
        self.pca = cast(Mapping[str, PCA], nn.ModuleDict(pca))
        reduced = sum({**source.dims, **self.components}.values())
        if not 0 <= deltas_only <= reduced:
            raise ValueError(f"expected deltas_only from 0 to {reduced}, got {deltas_only}")
        self.lda = None if discriminants is None else LDA(reduced * context, discriminants)
        self.dim = discriminants or 2 * reduced - deltas_only
        self.standardise = Standardise(self.dim)

    def forward(self, signal: Signal) -> Signal:
        """Features `[T, dim]` on the common clock. They are 0 on invalid frames."""
        if len(signal.valid) == 0:
            return signal._replace(values=signal.values.new_zeros(0, self.dim))
        values, times, valid = self.unstandardised(signal)
        return Signal(torch.where(valid[:, None], self.standardise(values), 0.0), times, valid)

    def centred(self, signal: Signal) -> dict[str, Tensor]:
        """Each group of raw features, as its PCA sees it."""
        values = self._centre(signal).values
        return dict(zip(self.source.dims, values.split(list(self.source.dims.values()), 1), strict=True))

    def in_context(self, signal: Signal) -> Signal:
        """`[T, context, D]` on the common clock, as the deltas or the LDA see it."""
        parts = signal.values.split(list(self.source.dims.values()), 1)
        reduced = [
            self.pca[name](part) if name in self.pca else part
            for name, part in zip(self.source.dims, parts, strict=True)
        ]
        # Both steps are linear, and the mean is far cheaper to remove after the PCA than before it.
        signal = self._centre(signal._replace(values=torch.cat(reduced, 1)))
        signal = interpolate(signal, clock(signal.clock_frames, signal.times.device), self.hold)
        return signal._replace(values=neighbours(signal, self.context, self.step))

    def unstandardised(self, signal: Signal) -> Signal:
        """`[T, dim]`, as the standardisation sees it."""
        window, times, valid = self.in_context(signal)
        values = with_deltas(window)[:, self.deltas_only :] if self.lda is None else self.lda(window.flatten(1))
        return Signal(values, times, valid)

    def _centre(self, signal: Signal) -> Signal:
        return signal if self.mean_window is None else remove_sliding_mean(signal, *self.mean_window)
