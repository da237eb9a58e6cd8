"""What a page is made of. Every string is shown as text, never as markup."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import polars as pl

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#555555")


@dataclass(frozen=True)
class Verdict:
    """The answer in plain words, set large."""

    text: str
    detail: str = ""
    tone: Literal["good", "neutral", "bad"] = "neutral"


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
    """Rows to sort and filter. `formats` gives a column a pattern such as "+.1%" or ".2f"."""

    frame: pl.DataFrame
    title: str = ""
    caption: str = ""
    formats: Mapping[str, str] = field(default_factory=dict)


Block = Verdict | Heading | Text | Facts | Chart | DataTable
