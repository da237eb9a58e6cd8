"""Split customers across tariffs so that their load follows a target."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trimtab.track.tracker import Tracker

__all__ = ["Tracker"]


def __getattr__(name: str) -> Any:
    """Load JAX only for those who need the tracker."""
    if name == "Tracker":
        from trimtab.track.tracker import Tracker

        return Tracker
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
