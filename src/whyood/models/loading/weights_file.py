"""Reading a safetensors, `torch.save` or TorchScript file, without running or importing anything that it names.

torch reads with `weights_only=True`, and is given a placeholder for each class and function that it doesn't allow.
"""

import io
import pickle
import pickletools
import re
import zipfile
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import safetensors.torch
import torch
from torch._utils import IMPORT_MAPPING, NAME_MAPPING

from whyood.errors import WhyoodError, first_line

# These leave on the stack the object that they made or changed.
_MAKING_OR_CHANGING = {"REDUCE", "NEWOBJ", "BUILD", "SETITEM", "SETITEMS", "APPEND", "APPENDS"}


class Placeholder:
    """Takes the place of an object in a file, and keeps its attributes as `state`."""

    state: Any = None

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _MappingPlaceholder:
    """Takes the place of a kind of dict. It makes an OrderedDict, since torch sets no items of a subclass."""

    def __new__(cls, *_: Any) -> Any:
        return OrderedDict()


class _ListPlaceholder:
    """Takes the place of a kind of list, likewise."""

    def __new__(cls, *_: Any) -> Any:
        return []


def read_weights_file(path: Path) -> Any:
    """Return a file's tensors and plain values, with a `Placeholder` for each other object. The suffix is ignored."""
    try:
        with path.open("rb") as file:
            start = file.read(9)
            file.seek(0)
            if start.startswith(b"PK\x03\x04"):
                return _read_zip(file)
            if start[8:] == b"{":  # a header's length, and then the header
                return safetensors.torch.load(file.read())
            if start.startswith(pickle.PROTO):
                raise ValueError(
                    "it is a bare pickle, as from before torch 1.6, which torch no longer reads safely: if you trust "
                    "it, save it again with torch.save(torch.load(FILE, weights_only=False), NEW)"
                )
            is_pointer = start == b"version h"
            raise ValueError("it is a Git LFS pointer" if is_pointer else "it is not a safetensors or PyTorch file")
    except pickle.UnpicklingError as error:
        cause = re.search(r"GLOBAL (\S+)", str(error))
        raise WhyoodError(
            f"{path} holds {cause[1] if cause else 'Python objects'}, which can't be read without running code: "
            "save the weights with torch.save(model.state_dict(), FILE)"
        ) from error
    except Exception as error:  # torch and safetensors raise many types on damaged files
        raise WhyoodError(f"can't read the weights {path}: {first_line(error)}") from error


def _read_zip(file: IO[bytes]) -> Any:
    with zipfile.ZipFile(file) as archive:
        records = {name.partition("/")[2]: name for name in archive.namelist()}
        if "data.pkl" not in records:
            raise ValueError("it is a zip file that neither torch.save nor torch.jit.save wrote")
        names = list(_scan(io.BytesIO(archive.read(records["data.pkl"]))))
        if "constants.pkl" in records:
            file = _copy_without_code(archive, records)
    return _load_with_placeholders(file, names)


def _copy_without_code(archive: zipfile.ZipFile, records: dict[str, str]) -> IO[bytes]:
    """Copy a TorchScript archive without its code. What remains is laid out as by `torch.save`."""
    copy = io.BytesIO()
    with zipfile.ZipFile(copy, "w") as kept:
        for record, name in records.items():
            if not record.startswith(("code/", "constants")):
                kept.writestr(name, archive.read(name))
    return copy


def _load_with_placeholders(file: IO[bytes], names: list[tuple[str, type]]) -> Any:
    """Load a file whose pickle uses `names`. What torch allows by itself takes precedence over a placeholder."""
    placeholders: dict[str, Any] = {name: Placeholder for name, _ in names}
    placeholders |= {name: kind for name, kind in names if kind is not Placeholder}
    placeholders["builtins.getattr"] = lambda *_: Placeholder  # how a nested class is named
    allowed: list[Any] = [Placeholder, *((placeholder, name) for name, placeholder in placeholders.items())]
    file.seek(0)
    with torch.serialization.safe_globals(allowed):
        return torch.load(file, map_location="cpu", weights_only=True, mmap=False)


def _scan(file: IO[bytes]) -> Iterator[tuple[str, type]]:
    """Yield each class or function that a pickle names with its placeholder, and again if that must hold items.

    The pickle is not loaded. Its stack is followed, with each object's name in the place of the object.
    """
    stack: list[str | None] = []
    marks: list[int] = []
    memo: dict[Any, str | None] = {}
    for opcode, argument, _ in pickletools.genops(file):
        if opcode.proto > 2:
            raise ValueError("torch reads only its default pickle protocol safely: save it without pickle_protocol")
        if opcode.name == "GLOBAL":
            name = _qualify_name(*str(argument).split(" ", 1))
            stack.append(name)
            yield name, Placeholder
        elif opcode.name == "MARK":
            marks.append(len(stack))
        elif opcode.name.endswith("PUT"):
            memo[argument] = stack[-1]
        elif opcode.name.endswith("GET"):
            stack.append(memo[argument])
        else:
            taken, mark = opcode.stack_before, pickletools.markobject
            start = marks.pop() - taken.index(mark) if mark in taken else len(stack) - len(taken)
            made = stack[start] if opcode.name in _MAKING_OR_CHANGING else None
            stack[start:] = [made] * len(opcode.stack_after)
            if made and opcode.name.startswith(("SETITEM", "APPEND")):
                yield made, _MappingPlaceholder if opcode.name.startswith("SETITEM") else _ListPlaceholder


def _qualify_name(module: str, name: str) -> str:
    """Return the name that torch looks up. Its pickles use Python 2's names."""
    return ".".join(NAME_MAPPING.get((module, name), (IMPORT_MAPPING.get(module, module), name)))
