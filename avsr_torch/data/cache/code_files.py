"""The source files that a module depends on, found by following its imports without running them."""

import dis
import hashlib
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import Enum, auto
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType

_INSTALLED = (*site.getsitepackages(), site.getusersitepackages())
_STANDARD = (sysconfig.get_path("stdlib"), sysconfig.get_path("platstdlib"))


class Owner(Enum):
    """Where a module comes from, which decides how much of it a digest covers."""

    PLATFORM = auto()  # Python and torch, which are taken as given
    AVSR_TORCH = auto()
    INSTALLED = auto()
    USER = auto()


def owner(module: str) -> Owner:
    package = module.partition(".")[0]
    if package == "avsr_torch":
        return Owner.AVSR_TORCH
    if package == "torch" or package in sys.builtin_module_names:
        return Owner.PLATFORM
    for place in [] if package == "__main__" else _places(package):
        if {"site-packages", "dist-packages"} & set(place.parts) or any(map(place.is_relative_to, _INSTALLED)):
            return Owner.INSTALLED
        if any(map(place.is_relative_to, _STANDARD)):
            return Owner.PLATFORM
    return Owner.USER


def source_file(module: str) -> Path | None:
    """None for what is no module, and for code that has no file, such as a notebook's."""
    if module in sys.modules:
        name = getattr(sys.modules[module], "__file__", None)
    else:
        name = spec.origin if (spec := _spec(module)) and spec.has_location else None
    return Path(name) if name and Path(name).is_file() else None


def file_digests(modules: Iterable[str]) -> list[str]:
    """Digests of `modules` and of all that they import, wherever it lies. An installed package is taken whole."""
    digests: set[str] = set()
    waiting, met = list(modules), set()
    while waiting:
        if (module := waiting.pop()) in met:
            continue
        met.add(module)
        match owner(module):
            case Owner.INSTALLED:
                package = module.partition(".")[0]
                digests.add(package_digest(package))
                waiting += {name.partition(".")[0] for name in _read_once(module)[1]} - {package}
            case Owner.AVSR_TORCH:
                digest, imports = _read_once(module)
                digests.add(digest)
                waiting += [name for name in imports if name.partition(".")[0] == "avsr_torch"]
            case Owner.USER:
                digest, imports = _read(module)
                digests.add(digest)
                waiting += [*imports, module.rpartition(".")[0] or module]  # a package runs before its modules
    return sorted(digests - {""})


@cache
def package_digest(package: str) -> str:
    """A digest of every Python file in a package."""
    digest = hashlib.sha256()
    for place in _places(package):
        for file in sorted(place.rglob("*.py")) if place.is_dir() else [place]:
            digest.update(file.read_bytes())
    return digest.hexdigest()


def imported_by(code: CodeType, package: str | None) -> Iterator[str]:
    """What `code` may import, at any depth. `from a import b` gives both `a` and `a.b`, which may be a module."""
    for block in code_blocks(code):
        if dis.opmap["IMPORT_NAME"] not in block.co_code[::2]:  # disassembly is slow, and most blocks import nothing
            continue
        steps = [step for step in dis.get_instructions(block) if step.opname != "EXTENDED_ARG"]
        # An import follows its two arguments: the number of leading dots, and the names after `import`.
        for dots, names, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                with suppress(ImportError):  # a relative import outside a package
                    module = resolve_name("." * dots.argval + step.argval, package)
                    yield from [module, *(f"{module}.{name}" for name in names.argval or ())]


def code_blocks(code: CodeType) -> Iterator[CodeType]:
    """`code`, and the functions, classes and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from code_blocks(constant)


def _read(module: str) -> tuple[str, list[str]]:
    """The digest of a module's file, or "" if it has none, and what it imports."""
    if (file := source_file(module)) is None:
        return "", []
    source = file.read_bytes()
    package = module if file.stem == "__init__" else module.rpartition(".")[0]
    try:
        imports = list(imported_by(compile(source, file, "exec", dont_inherit=True), package))
    except (SyntaxError, ValueError):  # a compiled extension, or a file that is being edited
        imports = []
    return hashlib.sha256(file.name.encode(errors="replace") + source).hexdigest(), imports


# An upgrade during a run changes a package's files, but not the code that is running.
_read_once = cache(_read)


def _places(module: str) -> list[Path]:
    """A package's folders, or a plain module's file."""
    if module in sys.modules:
        folders = getattr(sys.modules[module], "__path__", None)
    else:
        folders = spec.submodule_search_locations if (spec := _spec(module)) else None
    return [Path(place) for place in folders or [source_file(module)] if place]


def _spec(module: str) -> ModuleSpec | None:
    """Where a module that is not loaded would come from. `find_spec` would run the packages above it."""
    parent, _, name = module.rpartition(".")
    if parent:
        return PathFinder.find_spec(name, [str(place) for place in _places(parent) if place.is_dir()])
    return find_spec(name) or PathFinder.find_spec(name, [str(Path.cwd())])  # which the command line searches too
