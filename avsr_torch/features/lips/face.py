"""Locators: they say where the faces are in one picture, for the tracker to start from.

A face is four points (see `sampling`): the eye on the picture's left, the other eye, the nose and the mouth's middle.
"""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avsr_torch.data.frames import Box, Frames
from avsr_torch.errors import InputError
from avsr_torch.features.lips.centring import mouth_offset
from avsr_torch.features.lips.sampling import Grid, View, mouth_pose_of, place, pose_of, relative_to

_WEIGHTS_URL = "https://github.com/kornia/data/raw/main/yunet_final.pth"
_SIDES = (128, 480)  # the longer side of the reduced picture: a speaker's face is found at the first, cheap size
_CANDIDATE, _FACE = 0.6, 0.95  # scores needed in the whole picture, and then close up
_CLOSE_UP = Grid(96, 96, 24, 0.5j)  # puts the face on the centre of an anchor of its size
_AGREED = 0.1  # the change of size and angle below which a close look confirms a pose
_ROUNDS = 3
_BRIGHTNESS = 128
_MOST_FACES = 4


class FaceDetector(nn.Module):
    """Finds faces with kornia's YuNet. The weights are part of the state dict, and `prepare` fetches them."""

    pretrained: Tensor

    def __init__(self) -> None:
        super().__init__()
        # Imported here, as kornia takes a third of a second that a recogniser without this module need not spend.
        from kornia.models.yunet import YuNet

        with torch.random.fork_rng(devices=[]):
            self.network = YuNet("test", pretrained=False).requires_grad_(False).eval()
        self.register_buffer("pretrained", torch.tensor(False))

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode: training mode would overwrite the batch norm statistics."""
        return super().train(False)

    def prepare(self) -> None:
        """Load the pretrained weights, by way of torch hub's cache, unless they are loaded already."""
        from kornia.models.yunet import YuNet

        if self.pretrained:
            return
        try:
            with torch.random.fork_rng(devices=[]):
                self.network.load_state_dict(YuNet("test", pretrained=True).state_dict())
        except (OSError, RuntimeError) as error:
            target = Path(torch.hub.get_dir(), "checkpoints", Path(_WEIGHTS_URL).name)
            raise InputError(
                f"the face detector's weights can't be downloaded. Fetch {_WEIGHTS_URL} on another machine and save it "
                f"as {target}, or set TORCH_HOME to a folder that has hub/checkpoints/{target.name}"
            ) from error
        self.pretrained.fill_(True)

    def locate(self, frame: Frames) -> Tensor:
        """The faces [N, 4] in the one picture of `frame`, roughly."""
        self.prepare()
        height, width = frame.size
        attempts = []
        for step in dict.fromkeys(frame.step_near(max(height, width) / side) for side in _SIDES):
            picture = frame.window(Box(0, 0, width, height), step, self.pretrained.device)
            # The network halves the picture six times.
            padding = (0, max(64 - picture.shape[3], 0), 0, max(64 - picture.shape[2], 0))
            scores, points = self._detect(F.pad(picture, padding))
            attempts.append((scores[0], (points[0] + (0.5 + 0.5j)) * step - (0.5 + 0.5j)))
            if scores.max() > _FACE:
                break
        return _distinct(*max(attempts, key=lambda attempt: attempt[0].max().item()))

    def refine(self, frames: Frames, faces: Tensor) -> Tensor | None:
        """Correct one rough face that was followed through `frames`, [T, 4], or return None if it is no face."""
        middle = slice(len(frames) // 2, len(frames) // 2 + 1)
        # The network underestimates tilt, so detection is repeated after a large correction.
        for _ in range(_ROUNDS):
            poses = pose_of(faces)
            face = self._look_closely(frames[middle], poses[middle])
            if face is None:
                return None
            faces = place(poses, face)
            if (pose_of(face)[1] - 1).abs() < _AGREED:
                mouths = mouth_pose_of(faces)
                faces[:, 3:] = place(mouths, mouth_offset(frames, mouths))
                return faces
        return None

    def _look_closely(self, frame: Frames, pose: Tensor) -> Tensor | None:
        """The face [4] that is at about `pose` [1, 2] in the one picture of `frame`, relative to it, or None."""
        # Streaks from a repeated edge would hide a face that fills the picture.
        pictures = View(frame, pose, _CLOSE_UP, grey=False).sample(pose, _CLOSE_UP, outside="zeros")
        # The network is less sure of dim pictures and of dark skin, so every face is brought to one brightness.
        middle = slice(_CLOSE_UP.width // 3, -_CLOSE_UP.width // 3)
        pictures = (pictures * (_BRIGHTNESS / (pictures[..., middle, middle].mean() + 1))).clamp_(max=255)
        # The network's points are biased to one side. Its mirror image cancels that.
        scores, points = self._detect(torch.cat([pictures, pictures.flip(3)]))
        points = _CLOSE_UP.corner + points / _CLOSE_UP.density
        points[1] = -points[1, :, [1, 0, 2, 3]].conj()
        scores = scores * (pose_of(points)[..., 0].abs() < 0.6)
        if scores.max() < _FACE:
            return None
        weights = scores.flatten() ** 8
        return (points.flatten(0, 1) * weights[:, None]).sum(0) / weights.sum()

    def _detect(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        """Every anchor's score [B, A] and face [B, A, 4], from RGB in 0..255."""
        bgr = pictures.flip(1).to(next(self.network.parameters()).dtype, memory_format=torch.channels_last)
        with torch.autocast(pictures.device.type, enabled=False):
            out = {name: value.float() for name, value in self.network(bgr).items()}
        scores = (out["conf"][..., 1] * out["iou"][..., 0].clamp(0, 1)).sqrt()
        centres, sizes = _anchors(*pictures.shape[2:], pictures.device)
        offsets = torch.view_as_complex(out["loc"][..., 4:].unflatten(2, (5, 2)).contiguous())
        left_eye, right_eye, nose, left_corner, right_corner = (centres + 0.1 * sizes * offsets).unbind(2)
        return scores, torch.stack([left_eye, right_eye, nose, (left_corner + right_corner) / 2], 2)


class FixedFace(nn.Module):
    """A face at a known place, for a fixed camera. It needs no weights, and templates follow the head from there.

    Args:
        eyes: the eye on the picture's left, then the other. Each point is (x, y), as fractions of the picture.
        nose: its tip.
        mouth: the middle of the closed mouth.
    """

    def __init__(self, eyes: Sequence[Sequence[float]], nose: Sequence[float], mouth: Sequence[float]) -> None:
        super().__init__()
        self.eyes, self.nose, self.mouth = eyes, nose, mouth
        points = [*eyes, nose, mouth]
        if len(eyes) != 2 or not all(len(point) == 2 and 0 <= min(point) <= max(point) <= 1 for point in points):
            raise InputError(f"a fixed face is two eyes, a nose and a mouth, each (x, y) from 0 to 1; got {points}")
        if not eyes[0][0] < eyes[1][0]:
            raise InputError(f"a fixed face's first eye is the one on the picture's left; got {eyes}")

    def prepare(self) -> None:
        """There is nothing to fetch."""

    def locate(self, frame: Frames) -> Tensor:
        """The one face, [1, 4]."""
        height, width = frame.size
        points = (*self.eyes, self.nose, self.mouth)
        return torch.tensor([[complex(x * width - 0.5, y * height - 0.5) for x, y in points]])

    def refine(self, frames: Frames, faces: Tensor) -> Tensor | None:
        """The points are taken as they were given."""
        return faces


def _distinct(scores: Tensor, faces: Tensor) -> Tensor:
    """The best of each cluster of confident anchors."""
    kept: list[int] = []
    poses = pose_of(faces)
    while len(kept) < _MOST_FACES and scores[best := int(scores.argmax())] > _CANDIDATE:
        kept.append(best)
        scores = scores * (relative_to(poses[best], poses[:, 0]).abs() > 1.2)
    return faces[kept]


@lru_cache(maxsize=8)
def _anchors(height: int, width: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The centres and sizes [A, 1] of YuNet's anchors, in pixels."""
    from kornia.models.yunet.processors import PriorBox

    sizes, strides = [[10, 16, 24], [32, 48], [64, 96], [128, 192, 256]], [8, 16, 32, 64]
    x, y, size, _ = PriorBox(sizes, strides, False, (height, width))().to(device).split(1, 1)
    return torch.complex(x * width - 0.5, y * height - 0.5), size * width
