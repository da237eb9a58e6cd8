"""Split customers across tariffs so that their load follows a target."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trimtab.track.customers.assign import assign_tariffs
    from trimtab.track.customers.export import export_events
    from trimtab.track.customers.group import group_meters
    from trimtab.track.simulate import simulate_tracking
    from trimtab.track.tracker import Tracker

__all__ = ["Tracker", "assign_tariffs", "export_events", "group_meters", "simulate_tracking"]
_HOMES = dict(
    zip(__all__, ["tracker", "customers.assign", "customers.export", "customers.group", "simulate"], strict=True)
)


def __getattr__(name: str) -> Any:
    """Load JAX only for those who need the tracker."""
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
