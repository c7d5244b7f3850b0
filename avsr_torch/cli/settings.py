"""The settings of a command with Hydra overrides, for its help.

They are shown as their files have them, since composing them would drop the comments, and wait for Hydra's import.
"""

import re
from pathlib import Path

from avsr_torch import conf

_HYDRAS_OWN = re.compile(r"^(?:#.*\n|(?:defaults|hydra):\n(?:(?: .*)?\n)*)", re.MULTILINE)


def describe_settings(command: str) -> str:
    folder = Path(conf.__file__).parent
    files = [(folder / f"{name}.yaml").read_text(encoding="utf-8") for name in (command, "job")]
    groups = [
        f"  {group}: {', '.join(sorted(option.stem for option in (folder / group).glob('*.yaml')))}\n"
        for group in re.findall(r"^  - (\w+):", "".join(file.split("\n\n")[0] + "\n" for file in files), re.MULTILINE)
    ]
    own, shared = (_HYDRAS_OWN.sub("", file).strip() for file in files)
    return (
        f"groups, chosen as GROUP=OPTION:\n{''.join(groups)}\n"
        f"settings, where ??? must be given:\n{own}\n\nsettings of both train and evaluate:\n{shared}"
    )
