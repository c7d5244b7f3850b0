"""Runs checks one after another, each within its time, whatever became of the others."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from gpu_checks.checks import Check

_GRACE = 4  # seconds in which an interrupted pytest prints the failures that it has met


def run_all(checks: Sequence[Check], folder: Path, environment: Mapping[str, str], stretch: float = 1) -> bool:
    """Whether all passed. Each budget is multiplied by `stretch`."""
    deadline, lines, outcomes = time.monotonic(), [], []
    for check in checks:
        start = time.monotonic()
        deadline += stretch * check.seconds
        print(f"\n=== {check.name}: up to {deadline - start:.0f} s", flush=True)
        outcomes.append(_run(check, folder, environment, deadline - start))
        lines.append(f"{check.name}: {outcomes[-1]} after {time.monotonic() - start:.0f} s")
        print(f"=== {lines[-1]}", flush=True)
    print("\n=== Summary", *lines, sep="\n", flush=True)
    return set(outcomes) == {"passed"}


def _run(check: Check, folder: Path, environment: Mapping[str, str], seconds: float) -> str:
    # In a process group of its own, so that its workers and ranks end with it and leave the GPU to the next check.
    process = subprocess.Popen([sys.executable, *check.arguments], cwd=folder, env=environment, process_group=0)
    try:
        return "passed" if process.wait(seconds) == 0 else "FAILED"
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE)
        return "OUT OF TIME"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
