"""Measure the lip contours against labelled photographs and video, by the path that `avsr inspect` takes.

    python scripts/measure_lips.py $AVSR_TEST_DATA [--held-out] [--grey] [--colour hue-saturation]

The contours' constants were chosen on every second photograph and on 6 to 11 clips of each speaker.
"""

import argparse
import csv
import json
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw

from avsr_torch.data.media import Recording
from avsr_torch.evaluation.checks.inspection import Inspection, Inspector
from avsr_torch.features.lips import LipContours, Mouth
from avsr_torch.features.lips.colour import COLOUR_MAPS, grey

SUBPIXELS = 8
HELD_OUT = slice(5, None, 3)  # of each speaker's clips
NEAR = 0.06  # eye distances


class GreyInspector(Inspector):
    """Fits the contours to crops that have lost their colour."""

    def measure(self, mouth: Mouth) -> Inspection:
        return super().measure(replace(mouth, crops=grey(mouth.crops).expand_as(mouth.crops)))


def overlap(first: np.ndarray, second: np.ndarray) -> float:
    """The intersection over union of two polygons."""
    both = np.concatenate([first, second])
    masks = []
    for polygon in (first, second):
        canvas = Image.new("1", tuple((np.ptp(both, 0) * SUBPIXELS + 2).astype(int).tolist()))
        ImageDraw.Draw(canvas).polygon(((polygon - both.min(0)) * SUBPIXELS).flatten().tolist(), fill=1)
        masks.append(np.array(canvas))
    return (masks[0] & masks[1]).sum() / (masks[0] | masks[1]).sum()


def face_overlaps(inspector: Inspector, data: Path) -> np.ndarray:
    """Each photograph's overlap with its labelled outer lip; 0 where no face is found."""
    overlaps = []
    for name, labels in json.loads((data / "faces/landmarks.json").read_text()).items():
        seen = inspector(Recording(data / "faces" / name))
        overlaps.append(overlap(seen.outer[0].numpy(), np.array(labels["outer_lip"])) if seen.valid[0] else 0.0)
    return np.array(overlaps)


def compare(seen: Inspection, marks: np.ndarray) -> np.ndarray:
    """For each frame that has landmarks [T, 9, 2]: the corners' error, and our two openings and theirs.

    All are in eye distances. A frame in which we found no face is infinitely wrong, and has no openings.
    """
    count = min(len(marks), len(seen.times))
    marks, outer, inner = marks[:count], seen.outer[:count].numpy(), seen.inner[:count].numpy()
    lengths = [
        outer[:, [0, 20]].mean(1) - marks[:, 3:5].mean(1),
        inner[:, 30] - inner[:, 10],
        outer[:, 30] - outer[:, 10],
        marks[:, 7] - marks[:, 6],
    ]
    rows = (np.linalg.norm(lengths, axis=2) / np.linalg.norm(marks[:, 1] - marks[:, 0], axis=1)).T
    rows[~seen.valid[:count].numpy()] = [np.inf, np.nan, np.nan, np.nan]
    return rows[~np.isnan(marks).any((1, 2))]


def agreement(clips: list[np.ndarray]) -> tuple[float, float, float]:
    """The share of frames whose corners are near, and the correlations of the inner and of the outer opening."""
    rows = np.concatenate(clips)
    inner, outer, _ = np.corrcoef(rows[np.isfinite(rows[:, 0]), 1:].T)[2]
    return (rows[:, 0] <= NEAR).mean(), inner, outer


def speakers(inspector: Inspector, data: Path, manifest: str, clips: slice) -> dict[str, list[np.ndarray]]:
    """`compare` for `clips` of each speaker in a manifest."""
    landmarks, paths = np.load(data / "grid/landmarks.npz"), defaultdict(list)
    for row in csv.DictReader((data / "grid" / manifest).read_text().splitlines()):
        paths[row["speaker"]].append(row["path"])
    return {
        speaker: [
            compare(inspector(Recording(data / "grid" / path)), landmarks[path.rsplit(".")[0]]) for path in own[clips]
        ]
        for speaker, own in paths.items()
    }


def milliseconds_a_frame(contours: LipContours, mouths: list[Mouth]) -> float:
    """The contours' time on one thread: the median of 20 runs."""
    torch.set_num_threads(1)
    times = []
    for _ in range(20):
        start = time.perf_counter()
        for mouth in mouths:
            contours(mouth)
        times.append(time.perf_counter() - start)
    return 1000 * np.median(times) / sum(map(len, mouths))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--held-out", action="store_true", help="use only clips that no constant was chosen on")
    parser.add_argument("--grey", action="store_true", help="take the colour out of the mouth regions")
    parser.add_argument("--colour", choices=COLOUR_MAPS, default="adaptive", help="the lip-colour map")
    options = parser.parse_args()
    contours = LipContours(options.colour)
    inspector = (GreyInspector if options.grey else Inspector)(contours=contours)

    overlaps = face_overlaps(inspector, options.data)
    print("| Photographs | Count | Mean IoU | Worst |\n|---|---|---|---|")
    for name, part in {"development": overlaps[::2], "held out": overlaps[1::2], "all": overlaps}.items():
        print(f"| {name} | {len(part)} | {part.mean():.3f} | {part.min():.3f} |")

    print("\n| Speaker | Clips | Corners within 6% | Inner opening, r | Outer height, r |\n|---|---|---|---|---|")
    for manifest in ("test.csv", "other_speakers.csv"):
        chosen = HELD_OUT if options.held_out else slice(None)
        for speaker, clips in speakers(inspector, options.data, manifest, chosen).items():
            near, inner, outer = agreement(clips)
            print(f"| {speaker} | {len(clips)} | {near:.1%} | {inner:.2f} | {outer:.2f} |", flush=True)

    mouths = list(inspector.mouths(Recording(min((options.data / "grid/s1").iterdir()))))
    print(f"\nContours: {milliseconds_a_frame(contours, mouths):.2f} ms a frame on one thread")


if __name__ == "__main__":
    main()
