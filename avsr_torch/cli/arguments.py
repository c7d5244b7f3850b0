"""Each command's arguments, named as its module's `run` takes them."""

import argparse
from importlib import import_module
from pathlib import Path

FORMATS = ("text", "json", "srt", "vtt", "ctm", "textgrid")


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="avsr",
        description="Audio-visual speech recognition with hidden Markov models.",
        epilog=_examples(
            "demo",
            "check clips/",
            "train data.train=clips/ output_dir=run",
            "transcribe run/model clip.mp4",
            "evaluate model_dir=run/model data.test=test.csv output_dir=out",
        )
        + "\n\n`avsr COMMAND --help` lists a command's options.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "--version", action=_Version, nargs=0, default=argparse.SUPPRESS, help="show the version and exit"
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, *examples: str) -> argparse.ArgumentParser:
        epilog = _examples(*(f"{name} {example}".strip() for example in examples))
        return commands.add_parser(
            name, help=summary, description=summary, epilog=epilog, formatter_class=parser.formatter_class
        )

    demo = command("demo", "train and test on a small synthetic corpus, with no download", "", "--out demo")
    demo.add_argument(
        "--out", type=Path, help="a new folder for the corpus, model and report (default: a temporary one)"
    )

    check = command(
        "check",
        "read a corpus before training, and list what will hurt",
        "clips/",
        "clips/ data.layout=speaker/word",
        "train.csv test.csv --grammar commands.jsgf",
    )
    check.add_argument(
        "corpora",
        nargs="+",
        metavar="corpus",
        help="manifests or folders, in the order train [dev] test; or as for avsr train, such as data.train=train.csv",
    )
    check.add_argument("--grammar", help="a JSGF file or a list of phrases, to check the transcripts against")

    train = command(
        "train",
        "train a recogniser on transcribed recordings",
        "data.train=clips/ output_dir=run",
        "data.train=train.csv data.dev=dev.csv grammar=commands.jsgf model=hybrid output_dir=run",
        "experiment=robustness data.train=train.csv data.test=test.csv output_dir=study",
        "-m data.train=train.csv data.test=test.csv model.mixtures=1,2,4 output_dir=sweep",
    )
    _add_overrides(train)

    evaluate = command(
        "evaluate",
        "measure a model's word error rate",
        "model_dir=run/model data.test=test.csv output_dir=out",
        "model_dir=run/model data.test=test.csv fusion=msp grammar=fewer.jsgf output_dir=out",
    )
    _add_overrides(evaluate)

    report = command("report", "turn a run or a sweep into one HTML page, with figures and tables beside it", "sweep")
    report.add_argument("directory", type=Path, help="the output_dir of avsr train or avsr evaluate")

    transcribe = command(
        "transcribe",
        "recognise recordings",
        "run/model clip.mp4",
        "run/model *.mp4 --format json --grammar kitchen.txt",
        "run/model *.mp4 --format srt --out subtitles",
    )
    _add_model(transcribe)
    transcribe.add_argument("files", type=Path, nargs="+", metavar="file", help="a recording, or a folder of them")
    _add_decoding(transcribe)
    transcribe.add_argument(
        "--adapt",
        choices=["file", "speaker", "none"],
        default="file",
        help="a speaker-adaptive model adapts to each file (default), to all files as one speaker's, or not at all",
    )
    _add_output(transcribe, "text")

    align = command(
        "align",
        "find the times of words that are known to be in a recording",
        'run/model clip.mp4 "Lights on, please."',
        "run/model talk.mp4 talk.txt --format textgrid",
    )
    _add_model(align)
    align.add_argument("file", type=Path)
    align.add_argument("words", nargs="+", help="what is said, a .txt file of it, or - for standard input")
    _add_output(align, "json")

    listen = command("listen", "recognise a live media stream from standard input, as a line of JSON an utterance")
    listen.epilog = (
        "examples:\n"
        "  ffmpeg -f v4l2 -i /dev/video0 -f pulse -i default \\\n"
        "    -c:v rawvideo -pix_fmt yuv420p -c:a pcm_s16le -f nut - | avsr listen run/model\n"
        "  ffmpeg -re -i clip.mp4 -c:v rawvideo -c:a pcm_s16le -f nut - | avsr listen run/model --partial"
    )
    _add_model(listen)
    _add_decoding(listen)
    listen.add_argument("--partial", action="store_true", help="also print the words so far, whenever they change")

    inspect = command(
        "inspect",
        "show what the recogniser sees in clips or photographs",
        "clip.mp4 --out pictures",
        "face.jpg --format json",
    )
    inspect.add_argument("files", type=Path, nargs="+", metavar="file")
    inspect.add_argument("--out", type=Path, help="the folder for pictures (default: inspect, or none with json)")
    inspect.add_argument("--format", dest="form", choices=["text", "json"], default="text")
    inspect.add_argument("--mouth-crops", action="store_true", help="the clips show only the mouth")

    download = command(
        "download", "fetch speakers of the GRID corpus, with the alignments", "grid --speakers 1 2 --out grid"
    )
    download.add_argument("corpus", choices=["grid"])
    download.add_argument("--speakers", type=int, nargs="+", required=True, metavar="N", help="1 to 34, except 21")
    download.add_argument("--out", type=Path, required=True, help="the corpus's folder; what is there already is kept")
    download.add_argument("--url", help="a mirror that holds s1.zip and the rest (default: the Zenodo record)")
    return parser


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> None:
        print(f"avsr-torch {import_module('importlib.metadata').version('avsr-torch')}")
        parser.exit()


def _examples(*lines: str) -> str:
    return "examples:" + "".join(f"\n  avsr {line}" for line in lines)


def _add_overrides(command: argparse.ArgumentParser) -> None:
    """Only for the help: Hydra parses them."""
    command.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="Hydra overrides, of the settings below")
    command.add_argument("-m", action="store_true", help="sweep over each KEY=A,B,C")
    command.add_argument("--cfg", choices=["job"], help="print all settings, with those of the groups, and exit")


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
    command.add_argument(
        "--pronunciations", type=Path, metavar="FILE", help="further words, for a model of phones or letters"
    )
    command.add_argument("--device", choices=["cpu", "cuda"], help="default: cuda where there is a GPU")


def _add_decoding(command: argparse.ArgumentParser) -> None:
    language = command.add_mutually_exclusive_group()
    language.add_argument(
        "--grammar", type=Path, metavar="FILE", help="other sentences of the trained words: JSGF, or one on each line"
    )
    language.add_argument("--lm", type=Path, metavar="FILE", help="an ARPA language model, in the grammar's place")
    command.add_argument("--lm-weight", type=float, metavar="WEIGHT", help="multiplies its log probabilities")
    command.add_argument("--nbest", type=int, metavar="N", help="add the N best texts to JSON, as `alternatives`")
    command.add_argument(
        "--threshold",
        type=threshold,
        metavar="0..1|strict",
        help="higher rejects more speech as unknown, strict most of it, 0 none (default: as calibrated in training)",
    )


def _add_output(command: argparse.ArgumentParser, default: str) -> None:
    command.add_argument(
        "--format", dest="form", type=str.lower, choices=FORMATS, default=default, help=f"default: {default}"
    )
    command.add_argument(
        "--out", type=Path, help="a folder to get a file for each recording, or one file; none is overwritten"
    )


def threshold(text: str) -> float | str:
    if text == "strict":
        return text
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"expected strict or a number from 0 to 1, got {text}")
    return float(text)
