"""Implements `new`, which writes a working adapter and its test, ready to install as a plugin."""

import importlib.util
import keyword
import os
import re
from pathlib import Path
from string import Template

from vlaprobe.adapters.registry import POLICIES
from vlaprobe.assets import ASSETS
from vlaprobe.core.errors import InputError
from vlaprobe.outputs import replacing
from vlaprobe.plugins import plugins
from vlaprobe.records import writing


def new(name: str, parent: str | os.PathLike[str] = ".") -> str:
    """Write the folder `parent/name`, and return the policy in it as `FILE.py:Class`."""
    module = name.replace("-", "_").lower()
    kind = "".join(word[:1].upper() + word[1:] for word in re.split("[-_]", name))
    if not re.fullmatch(r"[A-Za-z]([\w-]*[A-Za-z0-9])?", name, re.ASCII):
        raise InputError(f"write the name in letters, digits, - and _, as in my-policy, not {name!r}")
    folder = Path(os.path.expanduser(parent)) / name
    if folder.exists():
        raise InputError(f"{folder} already exists")
    is_keyword = keyword.iskeyword(module) or keyword.iskeyword(kind)
    if name in POLICIES or name in plugins("policies") or is_keyword or importlib.util.find_spec(module):
        raise InputError(f"{name} is already the name of a policy, a module or a keyword; choose another")

    files = {
        "pyproject.toml": "pyproject.toml",
        "policy.py": f"{module}.py",
        "test_policy.py": f"test_{module}.py",
    }
    with writing(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
    with replacing(folder) as draft:
        draft.mkdir()
        for template, file in files.items():
            text = Template((ASSETS / "new" / f"{template}.template").read_text(encoding="utf-8"))
            (draft / file).write_text(text.substitute(name=name, module=module, kind=kind), encoding="utf-8")
    return f"{folder / module}.py:{kind}"
