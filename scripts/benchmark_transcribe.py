"""How many times faster than real time a saved model recognises files, one after another, decoding included.

python scripts/benchmark_transcribe.py run/model $AVSR_TEST_DATA/grid/test.csv
"""

import argparse
import time

from avsr_torch import Recognizer
from avsr_torch.data.corpora import read_manifest
from avsr_torch.data.media import Recording


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("manifest")
    arguments = parser.parse_args()
    recognizer, clips = Recognizer.load(arguments.model), [each.clip for each in read_manifest(arguments.manifest)]
    recognizer.transcribe(clips[0])  # loads the kernels
    start = time.perf_counter()
    for clip in clips:
        recognizer.transcribe(clip)
    elapsed = time.perf_counter() - start
    print(f"{sum(Recording(clip).duration for clip in clips) / elapsed:.0f}x real time over {len(clips)} clips")


if __name__ == "__main__":
    main()
