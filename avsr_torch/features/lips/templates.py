"""Following a face by a template of its eyes and nose (Seymour, Ming and Stewart, 2005), on many frames at once."""

import torch
import torch.nn.functional as F
from torch import Tensor

from avsr_torch.data.frames import Frames
from avsr_torch.features.lips.sampling import Grid, View, place, pose_of, relative_to, sample

# The eyes and nose, and nothing that moves with the jaw.
_FACE = Grid(22, 34, 20)
_ABOVE_NOSE = 0.35  # eye distances from the nose's tip up to the template's centre
_REACH = 10  # points of _FACE that are searched on every side: half an eye distance
_SEARCHED = Grid(_FACE.height + 2 * _REACH, _FACE.width + 2 * _REACH, _FACE.density)
_STEPS = 6
_CONVERGED = 0.004  # eye distances: a step shorter than this ends the iteration
_OUTLIER = 0.3  # standard deviations of brightness at which a pixel counts half: blinks, brows, glints
_SETTLED = 0.01  # eye distances: a last step longer than this means that the fit has not converged


class Template:
    """The mean picture of the eyes and nose of `faces` [T, 4] in `frames`."""

    def __init__(self, frames: Frames, faces: Tensor) -> None:
        poses = pose_of(faces)
        nose = relative_to(poses[0], faces[0])[2]
        self._centre = 1j * (nose.imag - _ABOVE_NOSE)
        poses = self._pose_of(faces)
        self._shape = relative_to(poses[0], faces[0])
        picture = sample(frames, poses, _FACE, grey=True).mean(0, keepdim=True)
        picture = _standardise(picture.flatten(1)).view_as(picture)
        self._values = picture.flatten()
        coarse = F.avg_pool2d(picture, 2)[0, 0]
        self._shifted = _every_shift(coarse - coarse.mean())
        self._covered = _every_shift(torch.ones_like(coarse))
        down, across = torch.gradient(picture[0, 0], spacing=1 / _FACE.density)
        slope = torch.complex(across, down).flatten()
        # The change of each pixel with a shift (2 numbers) and with a change of size and angle (2 numbers).
        changes = torch.stack([slope, slope * _FACE.points(faces.device).conj()], 1)
        self._jacobian = torch.view_as_real(changes).flatten(1)  # [N, 4]
        self._products = (self._jacobian[:, :, None] * self._jacobian[:, None]).flatten(1)  # [N, 16]

    def match(self, frames: Frames, face: Tensor) -> tuple[Tensor, Tensor]:
        """The face [T, 4] in each frame, sought near `face`, and its correlation with the template [T]."""
        start = self._pose_of(face)
        view = View(frames, start[None], _SEARCHED, grey=True)
        poses = self._search(view, start)
        damping = torch.eye(4, device=start.device)
        unmoved = start.new_tensor([0, 1])
        # Inverse compositional Lucas-Kanade (Baker and Matthews, 2004), reweighted against outliers.
        for _ in range(_STEPS):
            values = _standardise(view.sample(poses, _FACE).flatten(1))
            errors = values - self._values
            weights = errors.square().add_(_OUTLIER**2).reciprocal_()
            hessians = (weights @ self._products).view(-1, 4, 4) + damping
            step = torch.linalg.solve_ex(hessians, (weights * errors) @ self._jacobian).result
            moved = torch.view_as_complex(step.clamp(-0.2, 0.2).contiguous().view(-1, 2, 2)) + unmoved
            axis = poses[:, 1] / moved[:, 1]
            poses = torch.stack([poses[:, 0] - axis * moved[:, 0], axis], 1)
            if step.abs().max() < _CONVERGED:
                break
        correlation = values @ self._values / len(self._values)
        return place(poses, self._shape), correlation * (step.abs().amax(1) < _SETTLED)

    def _pose_of(self, faces: Tensor) -> Tensor:
        origin, axis = pose_of(faces).unbind(-1)
        return torch.stack([origin + axis * self._centre, axis], -1)

    def _search(self, view: View, start: Tensor) -> Tensor:
        """`start`, shifted in each frame to the peak of normalised cross-correlation at half the density."""
        area = _standardise(F.avg_pool2d(view.sample(start[None], _SEARCHED), 2).flatten(1))
        spread = area.square() @ self._covered - (area @ self._covered).square() / (len(self._values) / 4)
        best = (area @ self._shifted * spread.clamp(min=1e-3).rsqrt()).argmax(1)
        rows, columns = best // (_REACH + 1), best % (_REACH + 1)
        shifts = ((2 * columns - _REACH) + 1j * (2 * rows - _REACH)) / _FACE.density
        return torch.stack([place(start, shifts), start[1].expand(len(best))], 1)


def _every_shift(picture: Tensor) -> Tensor:
    """The matrix [points searched, shifts] whose product with a searched area correlates it with `picture`."""
    padded = F.pad(picture, (_REACH,) * 4)
    return padded.unfold(0, _REACH + 1, 1).unfold(1, _REACH + 1, 1).flip(2, 3).reshape(-1, (_REACH + 1) ** 2)


def _standardise(values: Tensor) -> Tensor:
    # The floor keeps a flat picture at zero, where it correlates with nothing.
    return F.layer_norm(values, values.shape[-1:], eps=0.1)
