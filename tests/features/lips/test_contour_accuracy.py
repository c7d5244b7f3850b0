"""The contours on real faces, measured as docs/lips.md measures them."""

import numpy as np
import pytest

from avsr_torch.evaluation.checks.inspection import Inspector
from scripts.measure_lips import agreement, face_overlaps, overlap, speakers


@pytest.fixture(scope="module")
def inspector():
    return Inspector()


def test_overlap_is_intersection_over_union():
    square = np.array([[0.0, 0], [40, 0], [40, 40], [0, 40]])
    assert overlap(square, square + np.array([20, 0])) == pytest.approx(1 / 3, abs=0.005)


def test_the_outer_lip_is_found_on_every_photograph(real_data, inspector):
    overlaps = face_overlaps(inspector, real_data)
    assert overlaps.mean() >= 0.82
    assert overlaps.min() >= 0.65


@pytest.mark.parametrize("manifest", ["test.csv", "other_speakers.csv"])
def test_corners_and_opening_agree_with_the_landmarks_of_every_speaker(real_data, inspector, manifest):
    for speaker, clips in speakers(inspector, real_data, manifest, slice(5, 12, 3)).items():
        near, inner, outer = agreement(clips)
        assert near >= 0.98, speaker
        assert min(inner, outer) >= 0.8, speaker
