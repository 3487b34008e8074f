"""Loads a policy from its name, `NAME[:SOURCE][,key=value...]`."""

import importlib
import importlib.util
import inspect
import os
import re
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vlaprobe.adapters import warning_log
from vlaprobe.adapters.credentials import redact, scrub, secrets_in
from vlaprobe.adapters.functions import Function, FunctionPolicy
from vlaprobe.adapters.identity import USER_MODULE_PREFIX, digest
from vlaprobe.adapters.options import Options
from vlaprobe.adapters.parsers import Parser
from vlaprobe.adapters.planner import Planner
from vlaprobe.adapters.registry import POLICIES, Entry, usage
from vlaprobe.adapters.scripted import ScriptedPolicy
from vlaprobe.core.errors import InputError, UnknownNameError
from vlaprobe.core.policy import Policy
from vlaprobe.plugins import load_plugin, plugins

Named = str | Policy | Parser | Function
_USER_FILE = re.compile(r"(?P<path>(?:(?!://).)+\.py)(?::(?P<name>.*))?", re.DOTALL)


def load(policy: Named) -> Policy:
    """Return the policy for a function, or for a name such as `oracle,noise_mm=20` or `mine.py:Mine`."""
    if isinstance(policy, Policy):
        return policy
    if isinstance(policy, Parser):
        return ScriptedPolicy(policy)
    if callable(policy) and not inspect.isclass(policy):
        return FunctionPolicy(policy, {}, {})
    if not isinstance(policy, str):
        raise InputError(
            f"expected a policy's name, a function, or an instance of Policy or Parser, not {policy!r}"
        )
    try:
        with warning_log.collecting() as messages:
            loaded = _load_named(policy)
    except InputError as error:
        if secrets := secrets_in(policy):
            raise InputError(scrub(str(error).replace(policy, redact(policy)), secrets)) from None
        raise
    warning_log.attach(loaded, messages)
    return loaded


def listed(policies: Named | Sequence[Named]) -> Sequence[Named]:
    """Return one policy or several as a sequence."""
    return policies if isinstance(policies, Sequence) and not isinstance(policies, str) else [policies]


def built_in_entry(policy: Named) -> Entry | None:
    """Return the registry's entry if `policy` is the name of a built-in one, without loading it."""
    return POLICIES.get(split_options(policy)[0].partition(":")[0]) if isinstance(policy, str) else None


def may_have_cameras(policy: Named) -> bool:
    """Return False if it is known, without loading any model, that the policy asks for no images."""
    if not isinstance(policy, str):
        return bool(load(policy).cameras)
    entry = built_in_entry(policy)
    return entry is None or entry.extra is not None  # the scripted baselines need no extra


def user_file(name: str) -> str | None:
    """Return the `FILE.py` in a policy's name, as typed."""
    found = _match_user_file(split_options(name)[0])
    return found["path"] if found else None


def _match_user_file(head: str) -> re.Match[str] | None:
    """A built-in's source may end in `.py` too."""
    return None if head.partition(":")[0] in POLICIES else _USER_FILE.fullmatch(head)


def load_all(policies: Named | Sequence[Named]) -> dict[str, Policy]:
    """Load one policy or several, and return them by their labels."""
    if not (several := listed(policies)):
        raise InputError("name at least one policy")
    by_label: dict[str, Policy] = {}
    for policy in map(load, several):
        label = str(policy.label or type(policy).__name__)
        if by_label.setdefault(label, policy) is not policy:
            raise InputError(f"two policies are labelled {label!r}; give one its own label=")
    return by_label


def _load_named(text: str) -> Policy:
    head, options = split_options(text)
    if not head:
        raise UnknownNameError("policy", head, usage())
    label = options.pop("label", redact(text))
    if not label:
        raise InputError(f"{text}: the label is empty")
    name, _, source = head.partition(":")
    if found := _match_user_file(head):
        with _blaming(head):
            loaded = _build(_import_from(Path(found["path"]), found["name"]), [], options)
    elif name in POLICIES:
        loaded = _build_built_in(name, source, options)
    elif name in plugins("policies"):
        if not _is_loadable(offered := load_plugin("policies", name)):
            raise InputError(f"the plugin {name} is not a Policy class, a Parser class or a function")
        with _blaming(head):
            loaded = _build(offered, [source] if source else [], options)
    elif "/" in name or Path(name).is_dir():
        raise InputError(f"{name} needs its kind in front, as in octo:{name}; `vlaprobe list` has the kinds")
    else:
        raise UnknownNameError("policy", name, usage())
    loaded.label = label
    return loaded


def split_options(text: str) -> tuple[str, dict[str, str]]:
    """Return `NAME[:SOURCE]`, and the options after it."""
    # Only a comma before `key=` separates, so paths and labels may hold commas.
    head, *pairs = (piece.strip() for piece in re.split(r",(?=\s*[\w-]+\s*=)", text))
    if "," in head.partition(":")[0] and not _USER_FILE.fullmatch(head):
        raise InputError(f"{text}: options are written as key=value")
    options: dict[str, str] = {}
    for pair in pairs:
        key, _, value = (part.strip() for part in pair.partition("="))
        if key in options:
            raise InputError(f"{text}: {key} is given twice")
        options[key] = value
    return head, options


def _build_built_in(name: str, source: str, options: dict[str, str]) -> Policy:
    entry = POLICIES[name]
    entry.check_source(name, source)
    with needing(entry.extra, name):
        kind = entry.imported("vlaprobe.adapters")
        return _build(kind, [source] if source else [], options)


def _import_from(path: Path, name: str | None) -> Any:
    path = Path(os.path.expanduser(path)).resolve()
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    spec = importlib.util.spec_from_file_location(USER_MODULE_PREFIX + digest(str(path)), path)
    assert spec and spec.loader  # always, for a .py file
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # so that it can import its neighbours
    # Not through the bytecode cache, which misses an edit made within the same second.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    found = {key: value for key, value in vars(module).items() if _is_loadable(value)}
    if name not in found:
        if inspect.isclass(vars(module).get(name or "")):
            raise InputError(f"{name} in {path.name} must be a subclass of vp.Policy or vp.Parser")
        own = [
            key
            for key, value in found.items()
            if not inspect.isfunction(value) or value.__module__ == spec.name
        ]
        if not name and own:
            raise InputError(f"write {path.name}:NAME, where NAME is one of: {', '.join(own)}")
        raise UnknownNameError(f"Policy class, Parser class or function in {path.name}:", name or "", own)
    return found[name]


def _is_loadable(thing: object) -> bool:
    if inspect.isclass(thing):
        return issubclass(thing, Policy | Parser) and thing not in (Policy, Parser, Planner)
    return inspect.isfunction(thing) or isinstance(thing, FunctionPolicy)


def _build(target: Any, source: list[str], options: dict[str, str]) -> Policy:
    if not inspect.isclass(target):
        if source:
            raise InputError(f"a function takes no source such as {source[0]!r}, only key=value options")
        bare = target if isinstance(target, FunctionPolicy) else None
        function, declarations = (bare.function, bare.declarations) if bare else (target, {})
        return FunctionPolicy(function, declarations, Options(function).read(options))
    own = Options(target)
    if issubclass(target, Policy):
        return target(*source, **own.read(options))
    # A parser goes in front of the scripted controller, which takes the options that are its own.
    controller = Options(ScriptedPolicy)
    names = tuple(key for key in controller.annotations if key not in own.annotations)
    for_controller = {key: options.pop(key) for key in names if key in options}
    parser: Any = target(*source, **own.read(options, also_valid=names))
    return ScriptedPolicy(parser, **controller.read(for_controller))


@contextmanager
def needing(extra: str | None, user: str) -> Iterator[None]:
    """Turn a missing optional dependency into a refusal with its install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f'{user} needs {error.name}: in the vlaprobe folder, run pip install ".[{extra}]"'
        ) from error


@contextmanager
def _blaming(head: str) -> Iterator[None]:
    """An exception in a user's file is bad input: say where it was raised."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename != __file__]
        where = f" ({Path(frames[0].filename).name}, line {frames[0].lineno})" if frames else ""
        raise InputError(f"cannot load {head}: {type(error).__name__}: {error}{where}") from error
