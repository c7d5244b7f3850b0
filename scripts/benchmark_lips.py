"""Frames a second from file to video features, beside MediaPipe Face Mesh on the same files in the same run.

    python -m venv mediapipe-env && mediapipe-env/bin/pip install mediapipe==0.10.21 av
    python scripts/benchmark_lips.py $AVSR_TEST_DATA/grid/test.csv --mediapipe mediapipe-env/bin/python

Each contender is one process that takes one clip after another, with its own default threads, and decodes with PyAV.
Start-up is left out. They take turns, and each one's median round is reported.
"""

# MediaPipe's interpreter runs this file too and has no torch, so each side imports what it needs where it needs it.

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

FEATURES = {"default features": [], "with contours (`video=[appearance,geometry]`)": ["video=[appearance,geometry]"]}
PEERS = {"MediaPipe, plain": "plain", "MediaPipe, tuned": "tuned"}


def timed(process, paths):
    """Frames a second, and the share of frames with a face. `process` gives each frame's validity."""
    start = time.perf_counter()
    found = [valid for path in paths for valid in process(path)]
    return len(found) / (time.perf_counter() - start), sum(found) / len(found)


def serve_mediapipe():
    """Answer each list of files on standard input with its timing."""
    import av
    import mediapipe
    from av.video.reformatter import VideoReformatter

    face_mesh = mediapipe.solutions.face_mesh.FaceMesh
    shared_mesh, converter = face_mesh(), VideoReformatter()

    def tuned(path):
        """The fastest use found: one mesh and one colour converter for all clips, and decoding in threads."""
        with av.open(path) as media:
            media.streams.video[0].thread_type = "AUTO"
            for frame in media.decode(video=0):
                rgb = converter.reformat(frame, format="rgb24").to_ndarray()
                yield bool(shared_mesh.process(rgb).multi_face_landmarks)

    def plain(path):
        """Each library with its defaults, and a mesh for each clip, as its tracking state belongs to one video."""
        with av.open(path) as media, face_mesh() as mesh:
            for frame in media.decode(video=0):
                yield bool(mesh.process(frame.to_ndarray(format="rgb24")).multi_face_landmarks)

    print(mediapipe.__version__, flush=True)
    for line in sys.stdin:
        use, paths = json.loads(line)
        print(json.dumps(timed({"plain": plain, "tuned": tuned}[use], paths)), flush=True)


def video_features(overrides):
    """The video stream that `avsr train` builds. Its PCA and LDA are untrained, which does not change their cost."""
    import torch
    from hydra import compose, initialize_config_module
    from hydra.utils import instantiate

    from avsr_torch.data.media import Recording

    with initialize_config_module("avsr_torch.conf", version_base=None):
        stream = instantiate(compose("train", overrides).video, _convert_="all")
    stream.source.prepare()

    @torch.no_grad()
    def process(path):
        measurements = stream.source(Recording(path))
        stream(measurements)
        return measurements.valid.tolist()

    return process


def enlarge(path, target):
    """Write the clip 1080 pixels high, in the middle of a 1920 x 1080 H.264 picture."""
    import torch.nn.functional as F

    from avsr_torch.data.media import Frames, Recording, write_media

    def pieces():
        for piece in Recording(path).frames():
            width = round(piece.size[1] * 1080 / piece.size[0])
            margin = (1920 - width) // 2
            pixels = F.interpolate(piece.pixels, (1080, width), mode="bicubic")
            yield Frames(F.pad(pixels, (margin, 1920 - width - margin)), piece.times)

    write_media(target, pieces())
    return str(target)


def compare(contenders, paths, rounds):
    for contender in contenders.values():
        contender(paths[:1])
    results = [{name: contender(paths) for name, contender in contenders.items()} for _ in range(rounds)]
    return {
        name: (statistics.median(result[name][0] for result in results), results[0][name][1]) for name in contenders
    }


def main():
    from avsr_torch.data.corpora import read_manifest

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--mediapipe", required=True, metavar="PYTHON", help="an interpreter that has mediapipe and av")
    parser.add_argument(
        "--clips", type=int, default=20, help="how many of the manifest's first clips; a tenth go to 1080p"
    )
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    paths = [str(utterance.clip.path) for utterance in read_manifest(arguments.manifest)[: arguments.clips]]

    command = [arguments.mediapipe, __file__, "serve"]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer,
    ):
        if not (version := peer.stdout.readline().strip()):
            sys.exit(f"{arguments.mediapipe} could not start MediaPipe")

        def ask_peer(use, files):
            print(json.dumps([use, files]), file=peer.stdin, flush=True)
            return json.loads(peer.stdout.readline())

        contenders = {name: partial(ask_peer, use) for name, use in PEERS.items()}
        contenders |= {name: partial(timed, video_features(overrides)) for name, overrides in FEATURES.items()}
        large = [enlarge(path, Path(folder, f"{n}.mp4")) for n, path in enumerate(paths[::10])]
        sizes = {"as recorded": paths, "1080p": large}
        results = {size: compare(contenders, files, arguments.rounds) for size, files in sizes.items()}

    print(f"MediaPipe Face Mesh {version}\n")
    print("| Video | Contender | Frames a second | Against plain | Against tuned | Frames with a face |")
    print("|---|---|---|---|---|---|")
    for size, result in results.items():
        for name, (rate, found) in result.items():
            ratios = " | ".join(f"{rate / result[peer][0]:.1f}x" for peer in PEERS)
            print(f"| {size} | {name} | {rate:,.0f} | {ratios} | {found:.1%} |")


if __name__ == "__main__":
    serve_mediapipe() if sys.argv[1:] == ["serve"] else main()
