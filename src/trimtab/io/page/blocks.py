"""What a page is made of. Every string is shown as text, never as markup."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import polars as pl

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#555555")


@dataclass(frozen=True)
class Verdict:
    """The answer in plain words, set large."""

    text: str
    detail: str = ""
    tone: Literal["good", "neutral", "doubtful", "bad"] = "neutral"


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Text:
    text: str
    title: str = ""


@dataclass(frozen=True)
class Facts:
    """Figures under their labels, side by side."""

    facts: Mapping[str, object]
    title: str = ""


@dataclass(frozen=True)
class Chart:
    """A Plotly figure as a plain dict, which may hold NumPy arrays, Polars series and times.

    Charts that are not `wide` stand side by side. Templates keep `<br>`, `<b>` and `<extra>`, and no other tag.
    """

    figure: Mapping[str, Any]
    title: str = ""
    caption: str = ""
    wide: bool = True


@dataclass(frozen=True)
class DataTable:
    """Rows to sort and filter. `formats` gives a column a pattern such as "+.1%" or ".2f".

    `labels` gives a column texts to show in place of its cells, by which it is still sorted.
    """

    frame: pl.DataFrame
    title: str = ""
    caption: str = ""
    formats: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, pl.Series] = field(default_factory=dict)


@dataclass(frozen=True)
class Map:
    """Units as sectors, to colour and to click. The arrays and frames have a row for each of `names`."""

    names: Sequence[str]
    x: np.ndarray  # towards the east; NaN for a unit that is not drawn
    y: np.ndarray  # towards the north, on the same scale
    azimuth: np.ndarray | None  # degrees from north
    kilometres: float | None  # in one of x and y
    layers: pl.DataFrame  # a column for each way to colour: numbers, on a scale about zero, or categories
    details: pl.DataFrame  # a column for each line that a click shows; a null is left out
    neighbours: np.ndarray  # rows of a unit's position and its neighbour's, the strongest first
    title: str = ""
    caption: str = ""
    formats: Mapping[str, str] = field(default_factory=dict)


Block = Verdict | Heading | Text | Facts | Chart | DataTable | Map
