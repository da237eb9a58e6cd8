"""Which changes to a spec need no new fit."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from trimtab.errors import InputError
from trimtab.tune.spec.method import SEARCH_KEYS, Method
from trimtab.tune.spec.schema import Spec, load_spec

# These say what the rows mean. The other keys are limits, or say where files are and how they are saved.
_LEARNED = ("unit", "time", "timezone", "stamp", "reward", "static", "counters", "counter_roles", "rows")


def with_new_limits(fitted: Spec, source: str | Path | Mapping[str, Any] | Spec) -> Spec:
    """The spec at `source`, if what was learned under `fitted` still holds for it."""
    spec = load_spec(source)
    if changes := list(_learned_changes(fitted, spec)):
        name = source if isinstance(source, str | Path) else "The spec"
        raise InputError(
            f"{name}: only limits can change without a new fit, but this spec changes {'; '.join(changes)}. "
            "Undo that, or fit again."
        )
    return spec


def _learned_changes(old: Spec, new: Spec) -> Iterator[str]:
    yield from (key for key in _LEARNED if getattr(old, key) != getattr(new, key))
    if (old.neighbours is None) != (new.neighbours is None):
        yield "whether there are neighbours"
    for key in sorted(Method.model_fields.keys() - SEARCH_KEYS):
        if getattr(old.method, key) != getattr(new.method, key):
            yield f"{key} in [method]"
    measures = [
        [(name, rail.model_dump(exclude={"tolerance", "limit"})) for name, rail in spec.guardrails.items()]
        for spec in (old, new)
    ]
    if measures[0] != measures[1]:
        yield "the guardrails, their order or what they measure"
    if list(old.knobs) != list(new.knobs):
        yield "the knobs or their order"
        return
    for index, name in enumerate(old.knobs):
        if old.space.choices[index] != new.space.choices[index]:
            yield f"the choices of {name}"
        elif new.space.low[index] < old.space.low[index] or new.space.high[index] > old.space.high[index]:
            yield f"the range of {name} beyond {old.space.low[index]:g} to {old.space.high[index]:g}"
