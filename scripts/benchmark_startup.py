"""How long new processes take: `avsr --help`, and one clip through `avsr transcribe` beside a bare `import torch`.

python scripts/benchmark_startup.py run/model $AVSR_TEST_DATA/grid/s1/bbaf4p.mkv
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median


def seconds(command: list[str], **variables: str) -> tuple[float, float]:
    """The time on the clock, and on the CPU."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    start, before = time.perf_counter(), os.times()
    subprocess.run(command, env=environment | variables, stdout=subprocess.DEVNULL, check=True)
    after = os.times()
    return time.perf_counter() - start, sum(after[2:4]) - sum(before[2:4])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("clip")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--compile", action="store_true", help="also time the first run, with no kernel on disk")
    arguments = parser.parse_args()
    avsr = str(Path(sys.executable).with_name("avsr"))
    transcribe = [avsr, "transcribe", arguments.model, arguments.clip]
    commands = {
        "`import torch`": [sys.executable, "-c", "import torch"],
        "`avsr --help`": [avsr, "--help"],
        "`avsr --version`": [avsr, "--version"],
        "`avsr train --help`": [avsr, "train", "--help"],
        "`avsr transcribe`": transcribe,
    }
    seconds(transcribe)  # leaves the kernels and the bytecode on disk
    rounds = [{name: seconds(command) for name, command in commands.items()} for _ in range(arguments.rounds)]
    times = {name: [median(each[name][kind] for each in rounds) for kind in (0, 1)] for name in commands}
    if arguments.compile:
        with tempfile.TemporaryDirectory() as empty:
            times["`avsr transcribe`, compiling"] = list(seconds(transcribe, NUMBA_CACHE_DIR=empty))
    bare = times["`import torch`"]
    print("| Process | Seconds | Over `import torch` | CPU seconds | Over `import torch` |\n|---|---|---|---|---|")
    for name, (clock, cpu) in times.items():
        print(f"| {name} | {clock:.2f} | {clock / bare[0]:.2f}x | {cpu:.2f} | {cpu / bare[1]:.2f}x |")


if __name__ == "__main__":
    main()
