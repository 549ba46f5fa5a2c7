"""Checking settings: sections with fixed keys, and a factory's options against its signature."""

import inspect
import json
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cache
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, create_model, field_validator

from cdrop_cli.base import hints
from cdrop_cli.base.errors import InputError, unknown


def _parts(annotation: object) -> Iterator[object]:
    yield annotation
    for argument in get_args(annotation):
        yield from _parts(argument)


def _holds_bool(value: object) -> bool:
    if isinstance(value, dict):
        value = list(value.values())
    return any(map(_holds_bool, value)) if isinstance(value, list | tuple) else isinstance(value, bool)


class Section(BaseModel):
    """Immutable settings that refuse unknown keys, NaN, and `true` where a number is wanted."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, protected_namespaces=())

    @field_validator("*", mode="before")
    @classmethod
    def _as_typed(cls, value: object, info: ValidationInfo) -> object:
        parts = list(_parts(cls.model_fields[str(info.field_name)].annotation))
        if _holds_bool(value) and (int in parts or float in parts) and bool not in parts:
            raise ValueError("expected a number, not true or false")
        choices = [choice for part in parts if get_origin(part) is Literal for choice in get_args(part)]
        if isinstance(value, str) and value not in choices and normal_name(value) in choices:
            return normal_name(value)
        return value

    def __hash__(self) -> int:
        return hash(json.dumps(self.model_dump(mode="json"), sort_keys=True))


class Spec(Section):
    """A registered name with all of its options, as JSON values."""

    name: str
    options: dict[str, Any] = {}


SectionT = TypeVar("SectionT", bound=BaseModel)


def normal_name(name: str) -> str:
    return name.strip().lower().replace("_", "-")


def unknown_key(section: str, name: str, value: object, known: Collection[str]) -> str:
    hint = hints.for_unknown_key(section, name, value, known)
    return f"unknown key {name!r:.80}; {hint}" if hint else unknown("key", name, known)


def validate(section: type[SectionT], given: object, where: str, also_known: tuple[str, ...] = ()) -> SectionT:
    """Validate `given`, reporting every fault at once under its dotted key."""
    if not isinstance(given, Mapping):
        raise InputError(f"{where or 'a recipe'}: expected keys with values, not {given!r:.60}")
    try:
        return section.model_validate(given)
    except ValidationError as failure:
        faults: dict[str, str] = {}
        for error in failure.errors():
            path = [str(part) for part in error["loc"] if "[" not in str(part)]
            key = ".".join(filter(None, [where, *path]))
            if error["type"] == "extra_forbidden":
                fault = unknown_key(
                    key.rpartition(".")[0], path[-1], error["input"], [*section.model_fields, *also_known]
                )
            elif error["type"] == "dict_type":
                fault = f"expected keys with values, not {error['input']!r:.60}"
            elif error["type"] == "missing":
                fault = "is required"
            elif error["type"] in ("too_short", "too_long"):
                fault = error["msg"].replace(" after validation", "")
            elif error["type"] == "value_error":
                fault = str(error["ctx"]["error"])
            elif error["type"] == "literal_error":
                fault = unknown(
                    "value", error["input"], error["ctx"]["expected"].replace(" or", ",").replace("'", "").split(", ")
                )
            else:
                fault = f"{error['msg'].removeprefix('Input ')}, not {error['input']!r:.60}"
            if hint := hints.for_wrong_value(key, error["input"]):
                fault += f"; {hint}"
            faults.setdefault(key, fault)
        named = [
            f"{key}: {fault}" if key else fault for key, fault in faults.items()
        ]  # one between sections has no key
        raise InputError("; ".join(named[:8])) from None


@cache
def options_of(factory: Callable[..., Any], skip: int) -> type[Section]:
    """A factory's keyword parameters, after the first `skip`, as a section."""
    try:
        hints = get_type_hints(factory.__init__ if inspect.isclass(factory) else factory, include_extras=True)
    except (NameError, TypeError):  # annotations that exist only for a type checker, or a callable without any
        hints = {}
    fields: dict[str, Any] = {}
    for parameter in list(inspect.signature(factory).parameters.values())[skip:]:
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[parameter.name] = (hints.get(parameter.name, Any), default)

    class Options(Section):
        model_config = ConfigDict(validate_default=True, arbitrary_types_allowed=True)

    return create_model("Options", __base__=Options, **fields)
