"""The static facts that place a unit, found by their names."""

import re

import polars as pl

ROLES = {
    "east": r"x|east(ing)?|lon|lng|long(itude)?",
    "north": r"y|north(ing)?|lat(itude)?",
    "bearing": r"az(imuth)?|bearing",
    "carrier": r"band|carrier|freq(uency)?|(e|nr)?arfcn(dl)?|layer",
}


def named_fact(facts: pl.DataFrame, role: str) -> pl.Series | None:
    """The first fact with a name for `role`, in any case, and with other words around it as in `site_lat`."""
    pattern = re.compile(rf"(.*[ _.-])?({ROLES[role]})([ _.-].*)?", re.IGNORECASE)
    named = (cells for cells in facts if pattern.fullmatch(cells.name))
    return next((cells for cells in named if role == "carrier" or cells.dtype.is_float()), None)
