"""How `avsr train` scales with the corpus and with ranks. Every run starts from an empty feature cache.

    python scripts/benchmark_scale.py size $AVSR_TEST_DATA/grid/train.csv streams=[audio]
    python scripts/benchmark_scale.py ranks $AVSR_TEST_DATA/grid/train.csv

`size` trains on the manifest's clips and on ten copies of each. `ranks` extracts features and runs EM with one
single-threaded rank and with two. Further arguments are settings of `avsr train`.
"""

import argparse
import csv
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import av
import yaml

from avsr_torch.data.corpora import Utterance, read_manifest

ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"], "1")
LATER_STAGES = yaml.safe_load(files("avsr_torch.conf").joinpath("stages/order.yaml").read_text())["stages"]
ONLY_EM = [*(f"stages.{name}=null" for name in LATER_STAGES if name != "balance"), "trainer=cpu", "data.workers=0"]
WARM_UP_CLIPS = 40


def write_corpus(utterances: Sequence[Utterance], copies: int, folder: Path) -> Path:
    """A manifest of copies. Each has its own title inside the file, so the cache takes it for another clip."""
    folder.mkdir()
    with (folder / "train.csv").open("w", newline="", encoding="utf-8") as file:
        rows = csv.writer(file)
        rows.writerow(["path", "text"])
        for number, each in enumerate([*utterances] * copies):
            path = folder / f"{number}.mkv"
            with av.open(each.clip.path) as source, av.open(path, "w") as target:
                target.metadata["title"] = str(number)
                streams = [target.add_stream_from_template(stream) for stream in source.streams]
                for packet in filter(lambda packet: packet.size, source.demux()):
                    packet.stream = streams[packet.stream.index]
                    target.mux(packet)
            rows.writerow([path.name, each.text])
    return folder / "train.csv"


def train(manifest: Path, settings: Sequence[str], environment: dict[str, str]) -> dict[str, float]:
    """The seconds of each part of one run, told by when its messages came, and the peak of its largest process."""
    with tempfile.TemporaryDirectory(dir=manifest.parent) as folder:
        command = [Path(sys.executable).with_name("avsr"), "train", f"data.train={manifest}", *settings]
        command += [f"output_dir={folder}/run", f"cache_dir={folder}/cache"]
        start = time.perf_counter()
        process = subprocess.Popen(command, env=os.environ | environment, stderr=subprocess.PIPE, text=True)
        lines = [(time.perf_counter() - start, line) for line in process.stderr]
        _, status, usage = os.wait4(process.pid, 0)
        total = time.perf_counter() - start
    if status:
        raise SystemExit("".join(line for _, line in lines[-20:]))
    began, read, saved = (
        next(moment for moment, line in lines if line.startswith(message))
        for message in ("Streams:", "reading the clips", "Saved")
    )
    return {
        "features, s": read - began,
        "training, s": saved - read,
        "command, s": total,
        "CPU, s": usage.ru_utime + usage.ru_stime,
        "memory, MB": usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3),
    }


def show(runs: dict[str, dict[str, float]]) -> None:
    first, second = runs.values()
    print(f"{'':<12}", *(f"{name:>12}" for name in (*runs, "ratio")))
    for name in first:
        print(f"{name:<12} {first[name]:>12.1f} {second[name]:>12.1f} {first[name] / second[name]:>12.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["size", "ranks"])
    parser.add_argument("manifest", help="of whole files, without start and end")
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--clips", type=int, default=700, help="how many of the manifest's to use (default: 700)")
    arguments = parser.parse_intermixed_args()
    utterances, settings = read_manifest(arguments.manifest)[: arguments.clips], arguments.settings
    environment = {}
    if arguments.part == "ranks":
        settings, environment = [*ONLY_EM, *settings], ONE_THREAD
    with tempfile.TemporaryDirectory() as name:
        few = utterances[:: max(len(utterances) // WARM_UP_CLIPS, 1)]
        train(write_corpus(few, 1, Path(name, "few")), settings, environment)  # compiles the kernels
        once = write_corpus(utterances, 1, Path(name, "once"))
        if arguments.part == "size":
            manifests = {10: write_corpus(utterances, 10, Path(name, "tenfold")), 1: once}
            show({f"{n * len(utterances)} clips": train(each, settings, environment) for n, each in manifests.items()})
        else:
            ranks = {"1 rank": "trainer.devices=1", "2 ranks": "trainer.devices=2"}
            show({title: train(once, [*settings, each], environment) for title, each in ranks.items()})


if __name__ == "__main__":
    main()
