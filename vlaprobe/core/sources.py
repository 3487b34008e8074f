"""Finds the source files on which a benchmark depends, without importing them."""

import ast
import re
from collections.abc import Iterator
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType

_CLASS_PATH = re.compile(r"([\w.]+):\w+")  # as `EnvProcesses` takes it


def source_files(module: ModuleType) -> set[Path]:
    """Return a module's file, and those of its own package or folder that it imports, however indirectly."""
    file, package = Path(module.__file__ or "").absolute(), module.__package__ or ""
    root, own = file.parents[len(package.split(".")) if package else 0], package.partition(".")[0]
    found, pending = set[Path](), [file]
    while pending:
        if (file := pending.pop()) in found or not file.is_file():
            continue
        found.add(file)
        for name in _imported_names(file, ".".join(file.relative_to(root).parts[:-1])):
            path = root.joinpath(*name.split("."))
            if name.partition(".")[0] == own:
                pending.append(path / "__init__.py")
            if name.partition(".")[0] in (own, name):  # a package that lies beside it is a library
                pending.append(path.with_suffix(".py"))
    return found


def _imported_names(file: Path, package: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(file.read_bytes())):
        match node:
            case ast.Import(names=names):
                yield from (one.name for one in names)
            case ast.ImportFrom(module=module, names=names, level=level) if package or not level:
                yield (parent := resolve_name("." * level + (module or ""), package))
                yield from (f"{parent}.{one.name}" for one in names)
            case ast.Constant(value=str(text)) if named := _CLASS_PATH.fullmatch(text):
                yield named[1]
