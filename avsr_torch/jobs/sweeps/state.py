"""What the jobs of the running sweep share."""

from pathlib import Path

from hydra.core.singleton import Singleton


class SweepState(metaclass=Singleton):
    """Launchers carry Hydra's singletons to wherever the jobs run."""

    began: str  # the time, which also identifies the sweep
    directory: Path
    deaths: list[str]  # a message for each job that was killed, and so could record no error
