"""The corners of the mouth: the two ends of the dark, red line between the lips."""

import torch
from torch import Tensor, nn

from avsr_torch.features.lips.mouth import CROP
from avsr_torch.features.lips.soft import bell, odds, saturate, smoothing

# Each half of the crop is searched, less these margins. Lengths are in crop pixels, 64 to an eye distance.
_TOP, _SIDE, _MIDDLE = 12, 10, 11

_WIDTH, _WIDTH_SPREAD = 50.0, 5.0
_SIDEWAYS_SPREAD = 2.5  # of the corners' midpoint, around the crop's
_TILT_SPREAD = 3.0  # of one corner's height, around the other's
_HEIGHT_SPREAD = 8.0  # of each corner's height, around the level of the lips

_VALLEY, _DEEP_VALLEY, _COLOUR = 4.0, 0.2, 0.4  # how log brightness and lip colour add up to the line's strength
_PRESENT = 0.4  # the strength from which there is a line
_END, _LENGTH = 5.0, 0.3  # log odds for a fall in strength at a corner, and for each pixel of line that leads to it


class CornerSearch(nn.Module):
    """Weighs every pair of pixels as the corners, and takes the mean."""

    rows: Tensor
    columns: Tensor
    blur_rows: Tensor
    blur_columns: Tensor
    row_pairs: Tensor
    column_pairs: Tensor

    def __init__(self) -> None:
        super().__init__()
        rows = torch.arange(_TOP, CROP.height - _TOP).float()
        columns = torch.arange(_SIDE, CROP.width // 2 - _MIDDLE).float()  # from the nearer side of the crop
        width, sideways = CROP.width - 1 - columns[:, None] - columns, (columns[:, None] - columns) / 2
        # The blurs also cut out what is searched and its surroundings, and mirror the right half onto the left.
        blur = smoothing(CROP.width, 1.0)
        kept = slice(_SIDE - 3, CROP.width // 2 - _MIDDLE + 3)
        for name, value in {
            "rows": rows,
            "columns": columns,
            "blur_rows": smoothing(CROP.height, 0.7).T[_TOP - 9 : 9 - _TOP],
            "blur_columns": torch.cat([blur[:, kept], blur.flip(1)[:, kept]], 1),
            "row_pairs": bell((rows[:, None] - rows) / _TILT_SPREAD),
            "column_pairs": bell(torch.hypot((width - _WIDTH) / _WIDTH_SPREAD, sideways / _SIDEWAYS_SPREAD)),
        }.items():
            self.register_buffer(name, value.contiguous(), persistent=False)

    def forward(self, brightness: Tensor, colour: Tensor, level: Tensor) -> Tensor:
        """Left and right [T, 2, 2], from log brightness and lip colour [T, H, W], near the row `level` [T]."""
        line = self._line(brightness, colour)

        def at(down: int, inwards: int) -> Tensor:
            return line[..., 4 + down :, 3 + inwards :][..., : len(self.rows), : len(self.columns)]

        beyond = torch.stack([at(0, -3), at(-2, -3), at(2, -3), at(-4, -1), at(4, -1)])
        fall = (at(0, 1) + at(0, 3) - beyond.amax(0) - beyond.mean(0)) / 2
        off_level = ((self.rows[:, None] - level[:, None, None, None]) / _HEIGHT_SPREAD).square()
        present = ((at(0, 0) * bell(off_level)).amax(2, keepdim=True) - _PRESENT).clamp(-0.3, 0.3)
        length = present.flip(3).cumsum(3).flip(3)
        alone = odds(_END * fall + (_LENGTH * length - off_level / 2))
        paired = alone * (self.row_pairs @ (alone.flip(1) @ self.column_pairs))
        total = paired.sum((2, 3))
        (left, right), y = (paired.sum(2) @ self.columns / total).unbind(1), paired.sum(3) @ self.rows / total
        return torch.stack([torch.stack([left, CROP.width - 1 - right], 1), y], 2)

    def _line(self, brightness: Tensor, colour: Tensor) -> Tensor:
        """The line's strength [T, 2, rows + 8, columns + 6] in each half."""
        light, red = (
            (self.blur_rows @ (picture @ self.blur_columns)).unflatten(2, (2, -1)).transpose(1, 2).contiguous()
            for picture in (brightness, colour)
        )
        nearby = torch.maximum(light[:, :, :-2], light[:, :, 2:])
        valley = (torch.minimum(nearby[:, :, :-8], nearby[:, :, 8:]) - light[:, :, 5:-5]).clamp_(min=0)
        return _VALLEY * saturate(valley, _DEEP_VALLEY) + _COLOUR * red[:, :, 5:-5].clamp(-0.5, 1.5)
