"""From `NAME[:SOURCE][,key=value...]` to a policy."""

import importlib
import importlib.util
import inspect
import re
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, TypeAdapter

from vlaprobe.adapters.identity import USER_MODULE_PREFIX, digest
from vlaprobe.adapters.parsers import Parser
from vlaprobe.adapters.policy import Policy
from vlaprobe.adapters.registry import POLICIES, usage
from vlaprobe.adapters.scripted import ScriptedPolicy
from vlaprobe.errors import InputError, UnknownNameError
from vlaprobe.records import reading

Named = str | Policy | Parser
Loadable = type[Policy] | type[Parser]
_USER_CLASS = re.compile(r"(?P<path>.+\.py)(?::(?P<name>.*))?", re.DOTALL)
_CONSTANTS = {"true": True, "false": False, "none": None}


def load(policy: Named) -> Policy:
    """The policy that a name such as `oracle,noise_mm=20` or `mine.py:Mine` stands for."""
    if isinstance(policy, Policy):
        return policy
    if isinstance(policy, Parser):
        return ScriptedPolicy(policy)
    if not isinstance(policy, str):
        raise InputError(f"expected a policy's name, or an instance of Policy or Parser, not {policy!r}")

    head, options = _split(policy)
    label = options.pop("label", policy)
    if not label:
        raise InputError(f"{policy}: the label is empty")
    if user_class := _USER_CLASS.fullmatch(head):
        with _blaming(head):
            loaded = _build(_import_class(Path(user_class["path"]), user_class["name"]), [], options)
    else:
        loaded = _build_built_in(head, options)
    loaded.label = label
    return loaded


def load_all(policies: Named | Sequence[Named]) -> dict[str, Policy]:
    """One policy or several, by their labels."""
    several = policies if isinstance(policies, Sequence) and not isinstance(policies, str) else [policies]
    if not several:
        raise InputError("name at least one policy")
    by_label: dict[str, Policy] = {}
    for policy in map(load, several):
        label = str(policy.label or type(policy).__name__)
        if by_label.setdefault(label, policy) is not policy:
            raise InputError(f"two policies are labelled {label!r}; give one its own label=")
    return by_label


def _split(text: str) -> tuple[str, dict[str, str]]:
    # Only a comma before `key=` separates, so paths and labels may hold commas.
    head, *pairs = (piece.strip() for piece in re.split(r",(?=\s*[\w-]+\s*=)", text))
    if "," in head.partition(":")[0] and not _USER_CLASS.fullmatch(head):
        raise InputError(f"{text}: options are written as key=value")
    options: dict[str, str] = {}
    for pair in pairs:
        key, _, value = (part.strip() for part in pair.partition("="))
        if key in options:
            raise InputError(f"{text}: {key} is given twice")
        options[key] = value
    return head, options


def _build_built_in(head: str, options: dict[str, str]) -> Policy:
    name, _, source = head.partition(":")
    if name not in POLICIES:
        raise UnknownNameError("policy", name, usage())
    entry = POLICIES[name]
    if bool(source) != bool(entry.source):
        raise InputError(
            f"{head}: write {name}:{entry.source}" if entry.source else f"{name} takes no source"
        )
    module, _, class_name = entry.location.partition(":")
    try:
        kind = getattr(importlib.import_module(f"vlaprobe.adapters.{module}"), class_name)
        return _build(kind, [source] if source else [], options)
    except ModuleNotFoundError as error:
        raise InputError(
            f'{name} needs {error.name}: in the vlaprobe folder, run pip install ".[{entry.extra}]"'
        ) from error


def _import_class(path: Path, name: str | None) -> Loadable:
    path = path.expanduser().resolve()
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    spec = importlib.util.spec_from_file_location(USER_MODULE_PREFIX + digest(str(path)), path)
    assert spec and spec.loader  # always, for a .py file
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # so that it can import its neighbours
    # Not through the bytecode cache, which misses an edit made within the same second.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    classes = {
        key: value
        for key, value in vars(module).items()
        if inspect.isclass(value) and issubclass(value, Policy | Parser) and value not in (Policy, Parser)
    }
    if name not in classes:
        raise UnknownNameError(f"Policy or Parser class in {path.name}:", name or "", classes)
    return classes[name]


def _build(kind: Loadable, source: list[str], options: dict[str, str]) -> Policy:
    """A parser goes in front of the scripted controller, which takes the options that are its own."""
    own = _parameters(kind)
    controller = _parameters(ScriptedPolicy) if issubclass(kind, Parser) else {}
    if not any(p.kind is p.VAR_KEYWORD for p in inspect.signature(kind.__init__).parameters.values()) or (
        kind.__init__ is object.__init__
    ):
        for key in options:
            if key not in own | controller:
                raise UnknownNameError("option", key, [*own, *controller, "label"])
    for_controller = {key: options.pop(key) for key in list(options) if key in controller and key not in own}
    built = kind(*source, **_values(kind, options))
    if isinstance(built, Parser):
        return ScriptedPolicy(built, **_values(ScriptedPolicy, for_controller))
    return built


def _is_built_in(kind: Loadable) -> bool:
    return kind.__module__.startswith("vlaprobe.")


def _parameters(kind: Loadable) -> dict[str, inspect.Parameter]:
    """The constructor's options. A built-in's are keyword-only, and their annotations are checked."""
    built_in = _is_built_in(kind)
    _, *parameters = inspect.signature(kind.__init__, eval_str=built_in).parameters.values()
    return {
        p.name: p
        for p in parameters
        if p.kind is p.KEYWORD_ONLY or (p.kind is p.POSITIONAL_OR_KEYWORD and not built_in)
    }


def _values(kind: Loadable, options: dict[str, str]) -> dict[str, Any]:
    parameters, values = _parameters(kind), {}
    for key, text in options.items():
        annotation: Any = parameters[key].annotation if key in parameters else None
        values[key] = text if annotation in (str, str | None, "str") else _literal(text)
        if _is_built_in(kind):
            with reading(f"{key}={text}"):
                checker: TypeAdapter[Any] = TypeAdapter(
                    annotation, config=ConfigDict(arbitrary_types_allowed=True)
                )
                values[key] = checker.validate_python(values[key])
    return values


def _literal(text: str) -> object:
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return _CONSTANTS.get(text.lower(), text)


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
