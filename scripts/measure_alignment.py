"""How far a saved model's word edges lie from those of TextGrids, each beside a recording of the same name.

python scripts/measure_alignment.py run/model $AVSR_TEST_DATA/librispeech/aligned
"""

import argparse
from pathlib import Path

import numpy as np
from praatio import textgrid

from avsr_torch import Recognizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    recognizer, errors = Recognizer.load(arguments.model), []
    for path in sorted(arguments.folder.glob("*.TextGrid")):
        said = textgrid.openTextgrid(str(path), False).getTier("words").entries
        clip = next(each for each in path.parent.glob(f"{path.stem}.*") if each != path)
        found = recognizer.align(clip, " ".join(each.label for each in said)).words
        errors += [(word.start - each.start, word.end - each.end) for word, each in zip(found, said, strict=True)]
    signed = (1000 * np.ravel(errors)).round(3)
    size = abs(signed)
    print(f"{len(size)} edges: mean absolute error {size.mean():.1f} ms, median error {np.median(signed):+.0f} ms")
    print(f"within 20 ms: {(size <= 20).mean():.0%}; within 50 ms: {(size <= 50).mean():.0%}")


if __name__ == "__main__":
    main()
