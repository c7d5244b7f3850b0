"""A stream for a network: raw features as they are, in steps that are longer than a frame of the common clock."""

from collections.abc import Sequence

from torch import nn

from avsr_torch.features.checks import check_source
from avsr_torch.features.projections import Standardise
from avsr_torch.features.protocols import PictureSource, Source
from avsr_torch.features.signal import FRAME_RATE, Signal, clock, interpolate, remove_sliding_mean


class NetworkStream(nn.Module):
    """Removes a sliding mean, and samples the rest once a step. `shape` is that of one step's features.

    Args:
        source: extracts the raw features. If its frames are pictures, a step is one picture.
        mean_window: seconds before and after each frame over which the mean is removed, or None.
        stride: frames of the common clock to a step.
        stack: keep all of a step's frames, as `[stride, D]`, in place of the one in its middle.
    """

    def __init__(
        self, source: Source, mean_window: Sequence[float] | None, stride: int = 4, stack: bool = False
    ) -> None:
        super().__init__()
        check_source(source)
        if stride < 1:
            raise ValueError(f"expected a stride of 1 or more, got {stride}")
        self.source, self.stride, self.stack = source, stride, stack
        self.mean_window = None if mean_window is None else tuple(mean_window)
        self._samples, size = stride if stack else 1, sum(source.dims.values())
        picture = source.picture if isinstance(source, PictureSource) and not stack else None
        self.shape = picture or (self._samples, size)
        self.dim = self._samples * size
        self.standardise = Standardise(self.dim)  # learned only for features whose units are unknown

    def forward(self, signal: Signal) -> Signal:
        """Features `[T, dim]` on the common clock: each step's, repeated. They are 0 on invalid frames."""
        frames = signal.clock_frames
        if frames == 0:
            return signal._replace(values=signal.values.new_zeros(0, self.dim))
        steps = self.steps(signal)
        values, valid = (each.repeat_interleave(self.stride, 0)[:frames] for each in (steps.values, steps.valid))
        return Signal(values, clock(frames, values.device), valid)

    def steps(self, signal: Signal) -> Signal:
        """Features `[ceil(T / stride), dim]` of a signal that has frames."""
        values, times, valid = self.unstandardised(signal)
        return Signal(self.standardise(values) * valid[:, None], times, valid)

    def unstandardised(self, signal: Signal) -> Signal:
        """The steps, as the standardisation sees them."""
        times = clock(-(-signal.clock_frames // self.stride), signal.times.device) * self.stride
        at = times[:, None] + clock(self._samples, times.device) - self._samples / FRAME_RATE / 2
        centred = signal if self.mean_window is None else remove_sliding_mean(signal, *self.mean_window)
        values, _, valid = interpolate(centred, at.flatten(), hold=self.stack)
        return Signal(values.view(len(times), self.dim), times, valid.view_as(at).any(1))
