"""Parses the command line. Each command is imported only when it runs, so that `--help` needs no torch."""

import argparse
import logging
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from avsr_torch.errors import InputError

_EXAMPLES = """examples:
  avsr demo
  avsr train data.train=train.csv data.dev=dev.csv grammar=commands.jsgf output_dir=run
  avsr transcribe run/model clip.mp4
  avsr evaluate model_dir=run/model data.test=test.csv fusion=msp output_dir=out
  avsr train experiment=robustness data.train=train.csv data.test=test.csv output_dir=study

`avsr COMMAND --help` lists a command's options."""

_HYDRA_COMMANDS = {
    "train": "train a recogniser on transcribed recordings (Hydra overrides)",
    "evaluate": "measure a model's word error rate (Hydra overrides)",
}


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> None:
        print(f"avsr-torch {import_module('importlib.metadata').version('avsr-torch')}")
        parser.exit()


def _add_model(command: argparse.ArgumentParser) -> None:
    """With `_add_decoding`, the arguments of `load_recognizer`."""
    command.add_argument("model", type=Path, help="a model's folder, such as run/model")
    command.add_argument("--fusion", help="such as audio, video, msp, adaptive or async (default: the model's own)")
    command.add_argument(
        "--class",
        dest="classes",
        action="append",
        default=[],
        metavar="MODULE.CLASS",
        help="a component of your own that the model was built with; may be repeated",
    )
    command.add_argument("--device", choices=["cpu", "cuda"], help="default: cuda where there is a GPU")


def _add_decoding(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--grammar", type=Path, metavar="FILE", help="other sentences of the trained words: JSGF, or one on each line"
    )
    command.add_argument(
        "--threshold",
        type=fraction,
        metavar="0..1",
        help="higher rejects more speech as unknown, and 0 rejects none (default: as calibrated in training)",
    )


def fraction(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"expected a number from 0 to 1, got {text}")
    return float(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="avsr",
        description="Audio-visual speech recognition with hidden Markov models.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "--version", action=_Version, nargs=0, default=argparse.SUPPRESS, help="show the version and exit"
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    demo = command("demo", "train and test on a small synthetic corpus, with no download")
    demo.add_argument(
        "--out", type=Path, help="a new folder for the corpus, model and report (default: a temporary one)"
    )

    for name, summary in _HYDRA_COMMANDS.items():
        command(name, summary)

    report = command("report", "turn a run or a sweep into one HTML page, with its figures and tables beside it")
    report.add_argument("directory", type=Path, help="the output_dir of avsr train or avsr evaluate")

    transcribe = command("transcribe", "recognise recordings")
    _add_model(transcribe)
    _add_decoding(transcribe)
    transcribe.add_argument("files", type=Path, nargs="+", metavar="file")
    transcribe.add_argument("--format", dest="form", choices=["text", "json"], default="text")

    inspect = command("inspect", "show what the recogniser sees in clips or photographs")
    inspect.add_argument("files", type=Path, nargs="+", metavar="file")
    inspect.add_argument("--out", type=Path, help="the folder for pictures (default: inspect, or none with json)")
    inspect.add_argument("--format", dest="form", choices=["text", "json"], default="text")
    inspect.add_argument("--mouth-crops", action="store_true", help="the clips show only the mouth")

    download = command("download", "fetch speakers of the GRID corpus, with the alignments")
    download.add_argument("corpus", choices=["grid"])
    download.add_argument("--speakers", type=int, nargs="+", required=True, metavar="N", help="1 to 34, except 21")
    download.add_argument("--out", type=Path, required=True, help="the corpus's folder; what is there already is kept")
    download.add_argument("--url", help="a mirror that holds s1.zip and the rest (default: the Zenodo record)")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    argv = sys.argv[1:] if argv is None else argv
    arguments: dict[str, Any]
    if argv and argv[0] in _HYDRA_COMMANDS:
        name, arguments = argv[0], {"overrides": argv[1:]}
    else:
        arguments = vars(_parser().parse_args(argv))
        name = str(arguments.pop("command"))
    if name == "inspect":
        arguments["as_json"] = arguments.pop("form") == "json"
    logging.basicConfig(format="%(message)s")
    logging.getLogger("avsr_torch").setLevel(logging.INFO)
    try:
        return import_module(f"avsr_torch.cli.{name}").run(**arguments)
    except InputError as error:
        print(f"avsr {name}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
