"""The default method: learned curves with their uncertainty, a cautious search, and a gain that allows for error."""

from trimtab.planner.default.learner import Learner, from_archive
from trimtab.planner.default.training import fit

__all__ = ["Learner", "fit", "from_archive"]
