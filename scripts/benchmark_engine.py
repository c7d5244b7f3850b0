"""Time the engine's public functions beside its peers in one run, and check that the answers agree.

    pip install -e ".[benchmark]"
    python scripts/benchmark_engine.py --write docs/benchmarks.md    # everything, into the page and its plot
    python scripts/benchmark_engine.py --only chain --peers dynamax  # the rows whose group or name has a word
    python scripts/benchmark_engine.py --device cuda
    python scripts/benchmark_engine.py --fits                        # only whole fits, beside hmmlearn's

Each time is the fastest of repeated calls, after one that leaves out compilation. The exit status is 1 if the engine
disagrees with the row's oracle. A peer that disagrees is marked, and still counts as a peer.
"""

import argparse
import sys
from pathlib import Path

import torch
from engine_benchmark import fitting, report
from engine_benchmark.inference import inference_cases
from engine_benchmark.measure import run_case
from engine_benchmark.training import training_cases


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--only", nargs="+", default=[""], metavar="WORD", help="run only the rows that match")
    parser.add_argument("--peers", nargs="*", metavar="NAME", help="time only these peers")
    parser.add_argument("--seconds", type=float, default=0.3, help="how long to repeat each call for")
    parser.add_argument("--write", type=Path, metavar="PAGE", help="replace the results in this Markdown page")
    parser.add_argument("--fits", action="store_true", help="compare whole fits with hmmlearn's instead, on the CPU")
    options = parser.parse_args()
    if options.fits:
        print(fitting.markdown())
        return

    rows = []
    for group, name, build in [*inference_cases(options.device), *training_cases(options.device)]:
        if any(word in f"{group} {name}" for word in options.only):
            torch.manual_seed(0)
            for case in build():
                rows.append(run_case(group, name, case, options.peers, options.seconds, options.device))
                print(report.progress(rows[-1]), file=sys.stderr, flush=True)
    if not rows:
        parser.error(f"no row matches {options.only}")
    print(report.markdown(rows, options.device))
    if wrong := [f"{row.name}, {row.task}" for row in rows if not row.ours.agrees]:
        sys.exit(f"The engine disagrees with the oracle on: {'; '.join(wrong)}")
    if options.write:
        report.write(rows, options.device, options.write)


if __name__ == "__main__":
    main()
