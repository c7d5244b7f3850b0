import csv
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from tests.commands import DRAWN_FACE, QUICK, avsr
from tests.pages import DOCS


@pytest.fixture(scope="module")
def follow(synthetic, tmp_path_factory):
    """Writes a page's files and runs its commands, in a folder that holds the synthetic corpus."""
    folder, modules = tmp_path_factory.mktemp("page"), []
    shutil.copytree(synthetic.train.parent, folder, dirs_exist_ok=True)
    for split in "train", "dev", "test":
        (folder / f"synthetic_{split}.csv").rename(folder / f"{split}.csv")
    with (folder / "test.csv").open() as file:
        first = next(csv.DictReader(file))
    shutil.copy(folder / first["path"], folder / "clip.mkv")

    def run(page, *settings):
        """`settings` only make training quick. Returns the text of `clip.mkv`."""
        text = (DOCS / "extending" / page).read_text(encoding="utf-8")
        for name, code in re.findall(r"```python\n# (\S+)\n(.*?)```", text, re.DOTALL):
            Path(name).write_text(code)
            modules.append(Path(name).stem)
        (commands,) = re.findall(r"```bash\n(.*?)```", text, re.DOTALL)
        brief = [each for each in QUICK if each != "stages.noise=null"] + ["stages.noise.copies=40", *settings]
        for command in commands.replace("\\\n", "").splitlines():
            _, *arguments = shlex.split(command)
            quick = ["grammar=synthetic.jsgf", *DRAWN_FACE, *brief] if arguments[0] == "train" else []
            assert avsr(*arguments, *quick) == 0
        return first["text"]

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.syspath_prepend(folder)
        yield run
    for name in modules:
        sys.modules.pop(name, None)
