"""Corruptions of when the pictures are shown."""

from collections import deque
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn

from avsr_torch.augment.settings import checked
from avsr_torch.data.frames import Frames, Planes

_ROUNDING = 1e-6  # seconds


class DroppedFrames(nn.Module):
    """Each picture but the first is lost with probability `share`. The others keep their times."""

    stream = "video"

    def __init__(self, share: float = 0.5) -> None:
        super().__init__()
        self.share = checked("share", share, 0, 1)

    def forward(self, pieces: Iterable[Frames], generator: torch.Generator) -> Iterator[Frames]:
        for number, piece in enumerate(pieces):
            kept = torch.rand(len(piece), generator=generator) >= self.share
            kept[0] |= number == 0
            if kept.any():
                yield piece[kept.nonzero()[:, 0].tolist()]


class Freeze(nn.Module):
    """The picture that is showing at `start` seconds stays to the end, while the timestamps go on."""

    stream = "video"

    def __init__(self, start: float = 0.0) -> None:
        super().__init__()
        self.start = checked("start", start, 0, 86400)

    def forward(self, pieces: Iterable[Frames], generator: torch.Generator) -> Iterator[Frames]:
        shown = None
        for piece in pieces:
            pairs = []
            for time, picture in piece.timed():
                if shown is None or time <= self.start + _ROUNDING:
                    shown = picture
                pairs.append((time, shown))
            yield Frames.gather(pairs)


class Shift(nn.Module):
    """The picture comes `seconds` after its sound, or before it if negative. What moves out of the clip is lost."""

    stream = "video"

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.seconds = checked("seconds", seconds, -10, 10)

    def forward(self, pieces: Iterable[Frames], generator: torch.Generator) -> Iterator[Frames]:
        waiting: deque[tuple[float, Tensor | Planes]] = deque()  # until the clip is known to last that long
        for piece in pieces:
            moved = ((time + self.seconds, picture) for time, picture in piece.timed())
            waiting.extend((max(time, 0.0), picture) for time, picture in moved if time >= -_ROUNDING)
            reached = float(piece.times[-1]) + _ROUNDING
            if due := sum(time <= reached for time, _ in waiting):
                yield Frames.gather(waiting.popleft() for _ in range(due))
