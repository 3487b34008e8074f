"""From the `key=value` texts in a policy's name to the arguments of its class or function."""

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, Unpack, get_args, get_origin, get_type_hints

from pydantic import ConfigDict, TypeAdapter

from vlaprobe.core.errors import UnknownNameError
from vlaprobe.records import reading

_NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf)", re.ASCII | re.IGNORECASE)
_CONSTANTS = {"true": True, "false": False, "none": None}
Value = TypeVar("Value")


def look_up(option: str, name: str, table: Mapping[Any, Value]) -> Value:
    """Return the entry that an option names, or refuse and list the valid names."""
    if name not in table:
        raise UnknownNameError(option, name, table)
    return table[name]


class Options:
    """The options that a constructor takes after `self`, or a function after its observation.

    A built-in's options are keyword-only, and their annotations are checked.
    """

    def __init__(self, target: Callable[..., object]) -> None:
        function = target.__init__ if inspect.isclass(target) else target
        self._built_in = getattr(target, "__module__", "").startswith("vlaprobe.")
        self._takes_any = False
        self.annotations: dict[str, Any] = {}
        for parameter in list(inspect.signature(function, eval_str=self._built_in).parameters.values())[1:]:
            if get_origin(parameter.annotation) is Unpack:
                self.annotations |= get_type_hints(get_args(parameter.annotation)[0], include_extras=True)
            elif parameter.kind is parameter.VAR_KEYWORD:
                self._takes_any = function is not object.__init__
            elif parameter.kind is parameter.KEYWORD_ONLY or (
                parameter.kind is parameter.POSITIONAL_OR_KEYWORD and not self._built_in
            ):
                self.annotations[parameter.name] = parameter.annotation

    def read(self, texts: Mapping[str, str], *, also_valid: tuple[str, ...] = ()) -> dict[str, Any]:
        """Convert and check options. A refusal also lists `also_valid`, which the caller has taken out."""
        for key in texts:
            if key not in self.annotations and not self._takes_any:
                raise UnknownNameError("option", key, [*self.annotations, *also_valid, "label"])
        return {key: self._value(key, text) for key, text in texts.items()}

    def _value(self, key: str, text: str) -> object:
        annotation: Any = self.annotations.get(key)
        value = text if _wants_text(annotation) else _literal(text)
        if not self._built_in:
            return value
        with reading(f"{key}={text}"):
            checker: TypeAdapter[Any] = TypeAdapter(
                annotation, config=ConfigDict(arbitrary_types_allowed=True)
            )
            return checker.validate_python(value)


def _wants_text(annotation: object) -> bool:
    """Return whether an annotation, which may be a postponed one, allows `str` and no number."""
    names = set(re.findall(r"\w+", str(annotation)))
    return "str" in names and not names & {"int", "float", "bool"}


def _literal(text: str) -> object:
    # Stricter than `float`, which also reads 2024_01_05 and "nan".
    if _NUMBER.fullmatch(text):
        return int(text) if text.lstrip("+-").isdigit() else float(text)
    return _CONSTANTS.get(text.lower(), text)
