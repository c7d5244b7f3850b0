"""From video to mouth regions: a locator on a few frames, and templates in between."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn

from avsr_torch.data.frames import Box, Frames, regroup
from avsr_torch.features.lips.face import FaceDetector, FixedFace
from avsr_torch.features.lips.mouth import Mouth, cut_mouths, shows_something, whole_mouths
from avsr_torch.features.lips.sampling import place, pose_of, relative_to
from avsr_torch.features.lips.templates import Template

_BLOCK = 25  # frames handled together, which bounds both memory and the look ahead
_MATCHED = 0.8  # the correlation at which a template still vouches for a face
_RETRY = 0.3  # seconds between attempts to find a face while there is none
_SAME_PLACE = 0.15  # eye distances within which the locator confirms the templates


class MouthTracker(nn.Module):
    """Follows one face through a video and cuts out its mouth, corrected for size and tilt.

    Args:
        locator: finds the face. None says that the pictures are mouth regions already.

    Example:
        >>> tracker = MouthTracker(FaceDetector())
        >>> mouth = Mouth.cat(tracker.track(Recording("clip.mp4").frames()))  # doctest: +SKIP
    """

    _placement: Tensor

    def __init__(self, locator: FaceDetector | FixedFace | None) -> None:
        super().__init__()
        self.locator = locator
        self.register_buffer("_placement", torch.empty(0), persistent=False)

    def prepare(self) -> None:
        """Fetch the locator's pretrained weights, if it needs any. Call this before saving or sharing the module."""
        if self.locator is not None:
            self.locator.prepare()

    @torch.no_grad()
    def track(self, pieces: Iterable[Frames]) -> Iterator[Mouth]:
        """One video's mouth regions, 25 frames at a time on this module's device, however `pieces` are cut."""
        device = self._placement.device
        follower = None if self.locator is None else _Follower(self.locator, device)
        for block in regroup((pair for piece in pieces for pair in piece.timed()), _BLOCK):
            with torch.autocast(device.type, enabled=False):
                mouth = whole_mouths(block, device) if follower is None else cut_mouths(block, *follower.follow(block))
            yield mouth


class _Follower:
    """What is known of one video's face, carried from block to block."""

    def __init__(self, locator: FaceDetector | FixedFace, device: torch.device) -> None:
        self._locator, self._device = locator, device
        self._template: Template | None = None
        self._pose = torch.zeros(2, dtype=torch.complex64, device=device)  # where the face was last seen
        self._shape = self._pose.new_zeros(3)  # its eyes and mouth, relative to its pose
        self._bystanders = self._pose.new_zeros(0)
        self._next_attempt = -torch.inf

    def follow(self, frames: Frames) -> tuple[Tensor, Tensor]:
        """The face [T, 3] in each frame, and whether it was found [T]."""
        faces = self._pose.new_zeros(len(frames), 3)
        valid = torch.zeros(len(frames), dtype=torch.bool, device=self._device)

        def record(start: int, poses: Tensor) -> int:
            end = start + len(poses)
            faces[start:end], valid[start:end] = place(poses, self._shape), True
            return end

        done = lost_since = 0
        while done < len(frames):
            poses = self._run(frames[done:])
            if not len(poses) and self._find(frames[done : done + 1]):
                poses = torch.cat([self._pose[None], self._run(frames[done + 1 :])])
            if not len(poses):
                done += 1
                continue
            self._pose = poses[0]
            earlier = self._run(frames[lost_since:done][::-1])
            record(done - len(earlier), earlier.flip(0))
            done = lost_since = record(done, poses)
            self._pose, self._next_attempt = poses[-1], -torch.inf
        return faces, valid

    def _run(self, frames: Frames) -> Tensor:
        """The poses [N, 2] of as many of the first frames as the template can be followed through."""
        runs, pose = [self._pose.new_zeros(0, 2)], self._pose
        while self._template is not None and len(frames):
            poses, correlation = self._template.match(frames, pose)
            count = int((correlation > _MATCHED).cumprod(0).sum())
            if not count:
                break
            runs.append(poses[:count])
            frames, pose = frames[count:], poses[count - 1]
        return torch.cat(runs)

    def _find(self, frame: Frames) -> bool:
        """Ask the locator for the face in one frame, and take a new template of it."""
        time, (height, width) = frame.times.item(), frame.size
        if time < self._next_attempt:
            return False
        step = max(min(height, width) // 64, 1)
        if not shows_something(frame.window(Box(0, 0, width, height), step, self._device, grey=True)):
            return False
        self._next_attempt = time + _RETRY
        face = self._choose(self._locator.locate(frame).to(self._device))
        if face is None:
            return False
        self._pose = pose_of(face)
        self._shape = relative_to(self._pose, face)
        self._template = Template(frame, self._pose)
        return True

    def _choose(self, faces: Tensor) -> Tensor | None:
        """At first the largest of `faces` [N, 3]; later the nearest, unless it stands where someone else stood."""
        if not len(faces):
            return None
        centres, axes = pose_of(faces).unbind(1)
        if self._template is None:
            chosen = axes.abs().argmax()
        else:
            nearest_known = (centres[:, None] - torch.cat([self._pose[:1], self._bystanders])).abs().argmin(1)
            if nearest_known.all():
                return None
            chosen = (centres - self._pose[0]).abs().masked_fill(nearest_known > 0, torch.inf).argmin()
        if len(faces) > 1:
            self._bystanders = centres[torch.arange(len(faces), device=self._device) != chosen]
        return faces[chosen]
