"""From video to mouth regions: a locator on a few frames, and templates in between."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn

from avsr_torch.data.frames import Box, Frames, Planes
from avsr_torch.features.lips.face import FaceDetector, FixedFace
from avsr_torch.features.lips.mouth import Mouth, cut_mouths, shows_something, whole_mouths
from avsr_torch.features.lips.sampling import place, pose_of, relative_to
from avsr_torch.features.lips.templates import Template

_BLOCK = 25  # frames handled together, which bounds both memory and the look ahead
_MATCHED = 0.8  # the least correlation with the template at which a face counts as tracked
_RETRY = 0.5  # seconds between attempts to find a face while there is none
_FIRST_LOOK, _LOOKS = 4.0, 2.0  # seconds until a face that is being followed is detected again, and between detections
_REMEMBERED = 12  # looks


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

    def track(self, pieces: Iterable[Frames], *, grey: bool = False) -> Iterator[Mouth]:
        """One video's mouth regions, 25 frames at a time on this module's device, however `pieces` are cut.

        With `grey` the crops have one channel, which is faster.
        """
        track = self.start(grey=grey)
        for piece in pieces:
            yield from track.push(piece)
        yield from track.flush()

    def start(self, *, grey: bool = False) -> "Track":
        """Begin a video whose frames are yet to come."""
        return Track(self.locator, self._placement.device, grey)


class Track:
    """One video on its way through the tracker."""

    def __init__(self, locator: FaceDetector | FixedFace | None, device: torch.device, grey: bool) -> None:
        self._follower = None if locator is None else _Follower(locator, device)
        self._device, self._grey = device, grey
        self._waiting: list[tuple[float, Tensor | Planes]] = []
        self._in_sight = locator is None

    def push(self, frames: Frames) -> Iterator[Mouth]:
        """The mouth regions of each block that `frames` complete."""
        for picture in frames.timed():
            self._waiting.append(picture)
            if len(self._waiting) == _BLOCK:
                yield from self.flush()

    def hurry(self) -> list[Mouth]:
        """Flush if the face is being tracked. A new face waits for a whole block, over which its mouth is centred."""
        return self.flush() if self._in_sight else []

    @torch.no_grad()
    def flush(self) -> list[Mouth]:
        """The mouth regions of the frames that are waiting for their block to fill, if any are."""
        if not self._waiting:
            return []
        block, self._waiting = Frames.gather(self._waiting), []
        with torch.autocast(self._device.type, enabled=False):
            if self._follower is None:
                return [whole_mouths(block, self._device, grey=self._grey)]
            mouth = cut_mouths(block, *self._follower.follow(block), grey=self._grey)
        self._in_sight = bool(mouth.valid[-1])
        return [mouth]


class _Follower:
    """What is known of one video's face, carried from block to block."""

    def __init__(self, locator: FaceDetector | FixedFace, device: torch.device) -> None:
        self._locator, self._device = locator, device
        self._template: Template | None = None
        self._face = torch.zeros(4, dtype=torch.complex64, device=device)  # where it was last seen
        self._bystanders = self._face.new_zeros(0)
        self._next_attempt = -torch.inf
        self._shape: Tensor | None = None  # the mean detection, relative to what the template gives
        self._looks, self._next_look = 0, torch.inf

    def follow(self, frames: Frames) -> tuple[Tensor, Tensor]:
        """The face [T, 4] in each frame, and whether it was found [T]."""
        faces = self._face.new_zeros(len(frames), 4)
        valid = torch.zeros(len(frames), dtype=torch.bool, device=self._device)
        done = lost_since = 0
        while done < len(frames):
            # While the face is lost, few frames are tried. The last always is, as no later frame can recover it.
            due = done == len(frames) - 1 or frames.times[done] >= self._next_attempt
            run = self._resume(frames[done:]) if due else faces[:0]
            if not len(run):
                done += 1
                continue
            assert self._template is not None
            # The face may have been back for a while.
            earlier = _run(self._template, frames[lost_since:done][::-1], run[0]).flip(0)
            span = slice(done - len(earlier), done + len(run))
            faces[span], valid[span] = self._corrected(frames[span], torch.cat([earlier, run])), True
            done = lost_since = span.stop
            self._face, self._next_attempt = run[-1], -torch.inf
        return faces, valid

    def _corrected(self, frames: Frames, faces: Tensor) -> Tensor:
        """Averages later detections in, so that the first one's error does not last for the whole video."""
        poses = pose_of(faces)
        if frames.times[0] >= self._next_look:
            self._next_look = frames.times[0].item() + _LOOKS
            if (seen := self._locator.refine(frames, faces)) is not None:
                self._looks = min(self._looks + 1, _REMEMBERED)
                known = relative_to(poses[0], faces[0]) if self._shape is None else self._shape
                self._shape = known + (relative_to(poses[0], seen[0]) - known) / self._looks
        return faces if self._shape is None else place(poses, self._shape)

    def _resume(self, frames: Frames) -> Tensor:
        """The face [N, 4] in the first N frames: by the template if it still fits, or else by a new one."""
        nothing = self._face.new_zeros(0, 4)
        if self._template is not None and len(run := _run(self._template, frames, self._face)):
            return run
        self._next_attempt = frames.times[0].item() + _RETRY
        if not self._shows_something(frames[:1]):
            return nothing
        candidates = self._locator.locate(frames[:1]).to(self._device)
        for index in self._rank(candidates):
            rough = candidates[index : index + 1]
            run = _run(Template(frames[:1], rough), frames, rough[0])
            faces = self._locator.refine(frames[: len(run)], run) if len(run) else None
            if faces is not None:
                self._template, self._face = Template(frames[: len(run)], faces), faces[0]
                self._shape, self._looks, self._next_look = None, 1, frames.times[0].item() + _FIRST_LOOK
                if len(candidates) > 1:
                    self._bystanders = pose_of(torch.cat([candidates[:index], candidates[index + 1 :]]))[:, 0]
                return _run(self._template, frames, self._face)
        return nothing

    def _shows_something(self, frame: Frames) -> bool:
        height, width = frame.size
        step = frame.step_near(min(height, width) / 64)
        return bool(shows_something(frame.window(Box(0, 0, width, height), step, self._device, grey=True)))

    def _rank(self, faces: Tensor) -> list[int]:
        """Which of `faces` [N, 4] to try: at first by size; later by nearness, and none where someone else stood."""
        centres, axes = pose_of(faces).unbind(1)
        if self._template is None:
            return axes.abs().argsort(descending=True).tolist()
        distances = (centres[:, None] - torch.cat([pose_of(self._face)[:1], self._bystanders])).abs()
        return [index for index in distances[:, 0].argsort().tolist() if distances[index].argmin() == 0]


def _run(template: Template, frames: Frames, face: Tensor) -> Tensor:
    """The face [N, 4] in as many of the first frames as `template` can be followed through, starting near `face`."""
    runs = [face.new_zeros(0, 4)]
    while len(frames):
        faces, correlation = template.match(frames, face)
        count = int((correlation > _MATCHED).cumprod(0).sum())
        if not count:
            break
        runs.append(faces[:count])
        frames, face = frames[count:], faces[count - 1]
    return torch.cat(runs)
