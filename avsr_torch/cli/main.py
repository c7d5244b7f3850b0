"""Runs a command. Each is imported only when it runs, so that `--help` needs no torch."""

import atexit
import gc
import logging
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from io import TextIOWrapper
from itertools import pairwise
from typing import Any

from avsr_torch.cli.arguments import make_parser
from avsr_torch.cli.settings import describe_settings
from avsr_torch.errors import InputError, InstallError, explaining_imports

_HYDRA_COMMANDS = {"train": "data.train=clips/ output_dir=run", "evaluate": "model_dir=run/model data.test=clips/"}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    name, arguments = _parse(sys.argv[1:] if argv is None else argv)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("avsr_torch").setLevel(logging.INFO)
    try:
        with explaining_imports():
            if argv is None:  # a caller's process is not ours to set up
                _set_up_process(f"avsr_torch.cli.commands.{name}")
            return import_module(f"avsr_torch.cli.commands.{name}").run(**arguments)
    except (InputError, InstallError) as error:
        print(f"avsr {name}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141


def _set_up_process(module: str) -> None:
    # Results are UTF-8 in any locale, and a file's name goes out as the bytes that came in.
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    # Or the Python processes that this one starts would import standard modules from the current folder.
    os.environ.setdefault("PYTHONSAFEPATH", "1")
    # Modules live as long as the process, which would spend a third of a short run searching them for garbage.
    gc.disable()
    import_module(module)
    gc.freeze()
    gc.enable()
    atexit.register(gc.freeze)


def _parse(argv: Sequence[str]) -> tuple[str, dict[str, Any]]:
    """The command's name, and the arguments of its `run`."""
    if argv and argv[0] in _HYDRA_COMMANDS:
        if {"-h", "--help"}.isdisjoint(argv):
            _refuse_bare_values(argv)
            return argv[0], {"overrides": argv[1:]}
        try:
            make_parser().parse_args([argv[0], "--help"])
        finally:
            print(f"\n{describe_settings(argv[0])}")
    arguments = vars(make_parser().parse_args(argv))
    return arguments.pop("command"), arguments


def _refuse_bare_values(argv: Sequence[str]) -> None:
    """Hydra answers `avsr train clips/` with its lexer's error. Only its own options take a value without a key."""
    for before, argument in pairwise(argv):
        follows_option = before.startswith("-") and before not in ("-m", "--multirun")
        if "=" not in argument and not argument.startswith(("-", "~")) and not follows_option:
            raise SystemExit(
                f"avsr {argv[0]}: expected KEY=VALUE, got {argument!r}. Write `avsr {argv[0]} "
                f"{_HYDRA_COMMANDS[argv[0]]}`, with quotes around a path that has spaces"
            )
