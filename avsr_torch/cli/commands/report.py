"""`avsr report`."""

from pathlib import Path

from avsr_torch.evaluation.reports.page import write_report
from avsr_torch.evaluation.reports.runs import find_runs, ranking


def run(directory: Path) -> int:
    """Print a sweep's ranking, and then the path of the page."""
    runs, earlier = find_runs(directory)
    if runs[0].directory != directory:
        print(f"{'job':>4}  {runs[0].measure + ' WER':>8}  settings")
        for row in ranking(runs):
            wer = row[f"{runs[0].measure}_wer"]
            print(f"{row['job']:>4}  {'-' if wer is None else format(wer, '.2%'):>8}  {row['settings']}")
        if earlier:
            print(f"Not ranked, as they belong to earlier sweeps: {', '.join(run.directory.name for run in earlier)}")
    print(write_report(directory))
    return 0
