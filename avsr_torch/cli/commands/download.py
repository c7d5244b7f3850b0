"""`avsr download grid`: fetches chosen speakers of the GRID corpus."""

from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TaskID, TimeRemainingColumn, TransferSpeedColumn

from avsr_torch.data.corpora.download import GRID_CREDIT, GRID_URL, download_grid


def run(corpus: str, speakers: Sequence[int], out: Path, url: str | None) -> int:
    print(GRID_CREDIT)
    columns = "{task.description}", BarColumn(), DownloadColumn(), TransferSpeedColumn(), TimeRemainingColumn()
    tasks: dict[str, TaskID] = {}
    with Progress(*columns, console=Console(stderr=True)) as bars:

        def show(archive: str, received: int, size: int | None) -> None:
            if archive not in tasks:
                tasks[archive] = bars.add_task(archive, total=size)
            bars.update(tasks[archive], completed=received)

        download_grid(out, speakers, GRID_URL if url is None else url, show)
    print(f"The {corpus.upper()} corpus is in {out}")
    return 0
