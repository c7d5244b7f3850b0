"""A digest of the code behind components, by which caches and checkpoints notice that it was edited.

A user's code is read twice: in its files, and as it is loaded. A notebook has no file, and a file that was edited
after its import no longer says what runs.
"""

import copyreg
import dis
import hashlib
import sys
import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from avsr_torch.data.cache.code_files import Owner, code_blocks, file_digests, imported_by, owner, source_file

_MAIN = ("__main__", "__mp_main__")  # the second is a script's name in a spawned worker
# What torch keeps in every module, and which says nothing of what the module computes.
_BOOKKEEPING = set(vars(nn.Module())) - {"_parameters", "_buffers", "_modules"}


def code_digest(*components: Any) -> str:
    """Covers modules, classes and functions, with the modules inside them, their bases and all that they import.

    The arguments of built-in modules are left to `describe`. Where a notebook's code uses an object whose state can't
    be read, no two digests are equal, so that nothing stale is ever found.
    """
    reader = _Reader()
    try:
        loaded = [reader.read(part) for component in components for part in _parts(component)]
        is_reliable = not reader.met_unreadable or all(name not in _MAIN and source_file(name) for name in reader.users)
    except RecursionError:
        is_reliable = False
    if not is_reliable:
        return uuid.uuid4().hex
    return hashlib.sha256(ascii([loaded, file_digests(reader.modules)]).encode()).hexdigest()


def _parts(component: Any) -> Iterator[Any]:
    """Of a built-in module only the class counts, as it may hold working state that changes no result."""
    if isinstance(component, nn.Module) and owner(type(component).__module__) in (Owner.AVSR_TORCH, Owner.PLATFORM):
        yield type(component)
        for child in component.children():
            yield from _parts(child)
    else:
        yield component


class _Reader:
    """Turns loaded objects into nested lists of plain values that are the same in every process."""

    def __init__(self) -> None:
        self.modules: set[str] = set()  # where the code that it met comes from
        self.users: set[str] = set()  # those of them that define a user's class or function
        self.met_unreadable = False
        self._seen: dict[int, tuple[int, Any]] = {}  # each object is kept, so that no other takes its id

    def read(self, value: Any) -> Any:
        if value is None or value is ... or type(value) in (bool, int, float, complex, str):
            return value
        if type(value) in (bytes, bytearray):
            return hashlib.sha256(value).hexdigest()
        if type(value) in (list, tuple):
            return [self.read(item) for item in value]
        if type(value) in (set, frozenset):  # whose order differs between processes
            return [self.read(item) for item in sorted(value, key=repr)]
        if type(value) is dict:
            return self.read(list(value.items()))
        if id(value) in self._seen:
            return ["seen", self._seen[id(value)][0]]
        self._seen[id(value)] = len(self._seen), value
        try:
            return self.read(self._contents(value))
        except RecursionError:
            raise
        except Exception:  # such as a lock, an open file or a session of another framework
            self.met_unreadable = True
            return type(value).__qualname__

    def _contents(self, value: Any) -> Any:
        """What an object is made of."""
        match value:
            case ModuleType():
                return _public(vars(value)) if self._is_users(value.__name__) else value.__name__
            case type():
                members = _public(vars(value)) if self._is_users(value.__module__) else value.__module__
                return [value.__qualname__, value.__bases__, members]
            case FunctionType():
                return self._function(value)
            case CodeType():  # without its file and line numbers, which differ each time that a cell runs
                names = value.co_names, value.co_varnames, value.co_freevars
                return [value.co_code, value.co_exceptiontable, value.co_consts, names]
            case CellType():
                with suppress(ValueError):  # an empty one
                    return value.cell_contents
                return None
            case property():
                return [value.fget, value.fset]
            case cached_property():
                return value.func
            case Tensor():
                flat = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8)
                return [str(value.dtype), tuple(value.shape), hashlib.sha256(flat.numpy().data).hexdigest()]
            case nn.Module():
                return [type(value), {name: item for name, item in vars(value).items() if name not in _BOOKKEEPING}]
        if hasattr(value, "__wrapped__"):  # a static method, or a function under a decorator such as `cache`
            return [type(value), value.__wrapped__]
        # What pickle would save. Containers give their items as iterators.
        reduce = copyreg.dispatch_table.get(type(value))
        saved = reduce(value) if reduce else value.__reduce_ex__(4)
        if isinstance(saved, str):  # the name of a function that is written in C
            return [getattr(value, "__module__", None), saved]
        return [list(part) if isinstance(part, Iterator) else part for part in saved]

    def _function(self, function: FunctionType) -> Any:
        namespace, code = function.__globals__, function.__code__
        if not self._is_users(namespace.get("__name__", "__main__")):
            # A library's decorator holds the user's function in its closure.
            held = [self._contents(cell) for cell in function.__closure__ or ()]
            return [namespace["__name__"], code.co_qualname, [each for each in held if isinstance(each, FunctionType)]]
        steps = [step for block in code_blocks(code) for step in dis.get_instructions(block)]
        names = sorted({step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")})
        imports = list(imported_by(code, namespace.get("__package__")))
        self.modules.update(imports)
        return [
            *(code, function.__defaults__, function.__kwdefaults__, function.__closure__),
            _public({name: namespace[name] for name in names if name in namespace}),
            [sys.modules[name] for name in imports if name in sys.modules and owner(name) is Owner.USER],
        ]

    def _is_users(self, module: str) -> bool:
        """Also notes the module, so that its files are read."""
        self.modules.add(module)
        if is_users := owner(module) is Owner.USER:
            self.users.add(module)
        return is_users


def _public(namespace: Mapping[str, Any]) -> dict[str, Any]:
    """Without the data that Python keeps there, such as `__file__`. Methods such as `__init__` stay."""
    return {
        name: value
        for name, value in namespace.items()
        if callable(value) or not (name.startswith("__") or name == "_abc_impl")
    }
