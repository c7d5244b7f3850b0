"""Prints pip constraints that hold each requirement in pyproject.toml to its lower bound."""

import re
import tomllib
from pathlib import Path


def lowest_versions(project: dict) -> list[str]:
    """A pin for each requirement that users install. One without a lower bound is refused, as it can't be tested."""
    pins = []
    for requirement in [*project["dependencies"], *project["optional-dependencies"]["cluster"]]:
        if not (found := re.match(r"([\w.-]+)[^;]*?>=\s*([\w.]+)", requirement)):
            raise SystemExit(f"pyproject.toml: {requirement!r} has no lower bound: give it one with >=")
        pins.append(f"{found[1]}=={found[2]}")
    return pins


if __name__ == "__main__":
    with (Path(__file__).parents[1] / "pyproject.toml").open("rb") as file:
        print(*lowest_versions(tomllib.load(file)["project"]), sep="\n")
