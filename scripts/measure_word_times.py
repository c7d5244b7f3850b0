"""How far a saved model's word times lie from GRID's alignments.

python scripts/measure_word_times.py run/model $AVSR_TEST_DATA/grid/test.csv $AVSR_TEST_DATA/grid/alignments
"""

import argparse
from itertools import groupby

import numpy as np

from avsr_torch import Recognizer
from avsr_torch.data.corpora import read_manifest
from avsr_torch.data.corpora.grid import grid_words


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("manifest")
    parser.add_argument("alignments")
    parser.add_argument("--fusion")
    arguments = parser.parse_args()
    recognizer = Recognizer.load(arguments.model)
    reference = grid_words(read_manifest(arguments.manifest), arguments.alignments, recognizer.words.vocabulary)
    errors: dict[str, list] = {"align": [], "transcribe": []}
    for path, group in groupby(reference, lambda word: word.clip.path):
        said = list(group)
        text, times = " ".join(word.text for word in said), [(word.clip.start, word.clip.end) for word in said]
        for name, transcript in (
            ("align", recognizer.align(path, text, arguments.fusion)),
            ("transcribe", recognizer.transcribe(path, arguments.fusion)),
        ):
            if transcript.text == text:
                errors[name].append(np.subtract([(word.start, word.end) for word in transcript.words], times) * 1000)
    print("| Command | Edges | Count | Median error, ms | Mean absolute error, ms | Within 20 ms | Within 50 ms |")
    print("|---" * 7 + "|")
    for name, clips in errors.items():
        for edges, chosen in {
            "all": [clip.ravel() for clip in clips],
            "a sentence's start": [clip[0, :1] for clip in clips],
            "a sentence's end": [clip[-1, 1:] for clip in clips],
        }.items():
            signed = np.concatenate(chosen).round(3)
            size = abs(signed)
            print(
                f"| `{name}` | {edges} | {len(size)} | {np.median(signed):+.0f} | {size.mean():.0f} "
                f"| {(size <= 20).mean():.0%} | {(size <= 50).mean():.0%} |"
            )


if __name__ == "__main__":
    main()
