"""Hooks for mkdocs.yml. The README becomes the first page, so that the links to and from it are checked too."""

import re
from pathlib import Path

import griffe
from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
DOCTEST = re.compile(r"^( *)>>> .*(\n.+)*", re.MULTILINE)


def on_files(files, config):
    readme = (ROOT / "README.md").read_text(encoding="utf-8").replace("](docs/", "](")
    files.append(File.generated(config, "README.md", content=readme))
    files.append(File.generated(config, "LICENSE", abs_src_path=str(ROOT / "LICENSE")))
    return files


def on_page_markdown(markdown, **_):
    """In the site, the README lies one folder further down than in the repository."""
    return re.sub(r"\]\(\.\./((?:\.\./)*README\.md)", r"](\1", markdown)


class Docstrings(griffe.Extension):
    """Shows doctests as code, and leaves out the undocumented attributes that a constructor sets."""

    def on_instance(self, *, obj, **_):
        if obj.docstring:
            obj.docstring.value = DOCTEST.sub(r"\1```pycon\n\g<0>\n\1```", obj.docstring.value)

    def on_class_members(self, *, cls, **_):
        if constructor := cls.members.get("__init__"):
            for name, member in list(cls.members.items()):
                if constructor.lineno < member.lineno <= constructor.endlineno and not member.docstring:
                    cls.del_member(name)
