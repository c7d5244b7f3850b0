"""Lip-colour maps: pictures in which the skin is near 0 and the lips are near 1."""

import torch
from torch import Tensor, nn

from avsr_torch.features.lips.outline import Lips, across, between, read

_SHADOW = 0.12  # of a crop's mean level, added to every pixel so that noise in the shadows has no strong colour

# For each channel of `tones`:
_USUAL_DIFFERENCE = (0.06, 0.045, -0.07)  # lips have less green than skin, and are a little darker
_NOISE = (0.015, 0.015, 0.22)  # the least that skin varies by; its brightness varies mostly with the light
_UNIT = (1.0, 1.0, 3.0)  # differences that are about as visible as each other

_FAINT = 0.03  # a contrast between lips and skin that is no longer stretched to 1, as it would be mostly noise


def grey(crops: Tensor) -> Tensor:
    """Luma [T, 1, H, W]."""
    from kornia.color import (
        rgb_to_grayscale,
    )  # Imported here, so that a recogniser without contours does not load kornia.

    return rgb_to_grayscale(crops)


def tones(crops: Tensor) -> Tensor:
    """Red over green, blue over green and log brightness [T, 3, H, W]. Exposure only shifts the last."""
    lifted = crops + (_SHADOW * crops.mean((1, 2, 3), keepdim=True) + 2)
    red, green, blue = lifted.unbind(1)
    level = red + green
    return torch.stack([(red - green) / level, (blue - green) / level, grey(lifted)[:, 0].log()], 1)


class AdaptiveColour(nn.Module):
    """Fisher's discriminant between this frame's lips and the skin around them.

    Whatever varies around the mouth, such as a beard or a shadow, is thereby discounted, and in a grey picture
    brightness is all that remains.
    """

    def forward(self, crops: Tensor, channels: Tensor, lips: Lips, trust: float) -> Tensor:
        """The map [T, H, W] of `crops`, whose `tones` are `channels`.

        Args:
            lips: where the lips are thought to be.
            trust: from 0 to 1, how far the colour found there replaces that of lips in general.
        """
        on_lips, on_skin = _samples(channels, lips)
        skin = on_skin.mean(2, keepdim=True)
        spread = (on_skin - skin) @ (on_skin - skin).mT / on_skin.shape[2] + skin.new_tensor(_NOISE).square().diag()
        difference = torch.lerp(
            skin.new_tensor(_USUAL_DIFFERENCE)[:, None], on_lips.mean(2, keepdim=True) - skin, trust
        )
        axis = torch.linalg.solve_ex(spread, difference).result.mT
        axis = axis / (axis * axis.new_tensor(_UNIT)).norm(dim=2, keepdim=True).clamp(min=1e-6)
        return _stretch((axis @ channels.flatten(2)).unflatten(2, channels.shape[2:]), axis @ on_lips, axis @ on_skin)


class HueSaturation(nn.Module):
    """Hue times saturation (Seymour, Ming and Stewart, 2005). It finds nothing in a grey picture.

    Hue wraps at red, in the midst of the lips' colours, so here it is counted from yellow through red to magenta.
    """

    def forward(self, crops: Tensor, channels: Tensor, lips: Lips, trust: float) -> Tensor:
        """As `AdaptiveColour`, but `lips` only set the map's offset and scale."""
        from kornia.color import rgb_to_hsv

        hue, saturation, _ = rgb_to_hsv(crops / 255).split(1, 1)
        from_yellow = (4 * torch.pi / 3 - hue) % (2 * torch.pi) - torch.pi
        product = from_yellow.clamp(0, 2 * torch.pi / 3) * saturation
        return _stretch(product, *_samples(product, lips))


COLOUR_MAPS = {"adaptive": AdaptiveColour, "hue-saturation": HueSaturation}


def _samples(pictures: Tensor, lips: Lips) -> tuple[Tensor, Tensor]:
    """Values [T, C, N] from both lips, short of the corners, and from a band of skin around them."""
    edges = lips.edges[:, :, 3:-3]
    on_lips = between(edges[:, ::2], edges[:, 1::2], 5).flatten(1, 2)
    on_skin = across(lips.outer, edges.new_tensor([2.0, 4.0, 6.0, 8.0]))
    return read(pictures, on_lips).flatten(2), read(pictures, on_skin).flatten(2)


def _stretch(picture: Tensor, on_lips: Tensor, on_skin: Tensor) -> Tensor:
    skin = on_skin.mean(2, keepdim=True)
    contrast = ((on_lips - skin).clamp(min=0).mean(2, keepdim=True).square() + _FAINT**2).sqrt()
    return (picture[:, 0] - skin) / contrast
