"""Values that cannot be real: error codes, wrapped counters, other units, dead meters and stray dates.

A column is judged against each unit's own level, on a log scale, so a unit that is simply large stays in. What a
setting may have caused stays in too, and a value on the harmful side needs more evidence than any other.
"""

from trimtab.screening.dates import stray_times
from trimtab.screening.screen import AmbiguousValues, Fault, Screen, is_code

__all__ = ["AmbiguousValues", "Fault", "Screen", "is_code", "stray_times"]
