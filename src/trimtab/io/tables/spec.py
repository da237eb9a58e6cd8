"""Specs: TOML checked against a Pydantic model, with messages for people."""

import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, model_validator

from trimtab.errors import InputError
from trimtab.io.tables.files import open_input, to_utf8
from trimtab.io.tables.limits import MAX_SPEC_BYTES
from trimtab.io.tables.names import listing, quote, suggest
from trimtab.io.zones import zone_names


def _known_zone(name: str) -> str:
    if name not in zone_names():
        nearest = suggest(name, sorted(zone_names()))
        raise ValueError(f"{quote(name)} is not a time zone, such as 'Europe/London' or 'UTC'.{nearest}")
    return name


def _known_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError, ValueError:
        raise ValueError(f"{quote(name)} is not an encoding, such as 'utf-8' or 'cp1250'.") from None
    return name


Zone = Annotated[str, AfterValidator(_known_zone)]
Encoding = Annotated[str, AfterValidator(_known_encoding)]


class Strict(BaseModel):
    """A table of a spec: frozen, with finite numbers and no unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if isinstance(given, Mapping) and cls.model_config.get("extra") == "forbid":
            known = [field.alias or name for name, field in cls.model_fields.items()]
            for key in given:
                if key not in known and key not in cls.model_fields:
                    remedy = suggest(str(key), known) or f" The keys here are {listing(known, most=40)}."
                    raise ValueError(f"unknown key {quote(key)}.{remedy}")
        return given


class CommonSpec(Strict):
    """How a job's files are written."""

    timezone: Zone = "UTC"
    stamp: Literal["start", "end"] = "start"
    encoding: Encoding | None = None
    date_order: Literal["day_first", "month_first"] | None = None
    decimal: Literal[".", ","] | None = None
    time_of_day: str | None = None  # a column to add to the date, in files that have it

    @model_validator(mode="before")
    @classmethod
    def _split_time(cls, given: Any) -> Any:
        """`time = ["date", "hour"]` is the time column `date`, with the time of day `hour`."""
        names = given.get("time") if isinstance(given, Mapping) else None
        if not isinstance(names, list | tuple):
            return given
        if len(names) not in (1, 2) or (len(names) == 2 and names[0] == names[1]):
            raise ValueError('time: name one column, or a date and a time of day, as ["date", "hour"].')
        return {**given, **dict(zip(("time", "time_of_day"), names, strict=False))}


SpecSource = str | os.PathLike[str] | Mapping[str, Any] | BaseModel


def read_spec[Model: BaseModel](source: SpecSource, model_class: type[Model]) -> tuple[Model, Path]:
    """The checked spec, and the folder that its paths are relative to."""
    if isinstance(source, model_class):
        return source, Path()
    if isinstance(source, Mapping):
        return check_spec(source, model_class, "the spec"), Path()
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"A spec is the path of a TOML file or a mapping, not a {type(source).__name__}.")
    path = Path(source)
    with open_input(path) as file:
        data = file.read(MAX_SPEC_BYTES + 1)
    if len(data) > MAX_SPEC_BYTES:
        raise InputError(f"{path}: a spec may have at most {MAX_SPEC_BYTES:,} bytes. Is this the right file?")
    text = to_utf8(data, str(path), None).decode()
    try:
        given = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        remedy = 'Write each key as name = value, with text in "straight quotes".'
        if odd := re.search(r"[^\S \t\r\n]|\u200b", text):
            line = text.count("\n", 0, odd.start()) + 1
            remedy += f" Line {line} has an invisible U+{ord(odd[0]):04X}, as pasted text may: type a plain space."
        raise InputError(f"{path}: this is not valid TOML: {error}. {remedy}") from None
    return check_spec(given, model_class, str(path)), path.parent


def check_spec[Model: BaseModel](given: Mapping[str, Any], model_class: type[Model], name: str) -> Model:
    """`given` as a `model_class`, or an error that calls it `name`."""
    try:
        return model_class.model_validate(dict(given))
    except ValidationError as error:
        faults = list(dict.fromkeys(_describe(fault, given) for fault in error.errors()))
        raise InputError(f"{name}: " + "\n  ".join(faults[:6])) from None


def _describe(fault: Mapping[str, Any], given: Any) -> str:
    keys = []
    for step in fault["loc"]:  # Pydantic adds the names of a union's members, which the user never wrote
        if isinstance(given, Mapping) and step in given:
            keys.append(str(step))
            given = given[step]
        elif isinstance(given, list | tuple) and isinstance(step, int) and step < len(given):
            keys[-1] += f" (item {step + 1})"
            given = given[step]
    if fault["type"] == "missing":
        return f"the key {quote('.'.join([*keys, str(fault['loc'][-1])]))} is missing. Add it."
    if fault["type"] == "value_error":
        cause = fault["msg"].removeprefix("Value error, ")
    elif fault["type"] in ("model_type", "dict_type"):
        cause = f"this should be a table, [{'.'.join(keys)}], not {quote(fault['input'])}."
    else:
        wish = fault["msg"].replace("Input should", "this should").replace("a valid tuple", "a list")
        cause = f"{wish}; it is {quote(fault['input'])}."
    return f"{'.'.join(keys)}: {cause}" if keys else cause
