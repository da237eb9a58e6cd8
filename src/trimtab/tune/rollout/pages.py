"""The parts that the rollout's reports and summaries share."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import polars as pl

from trimtab.io.page import Block, Chart, DataTable, Text
from trimtab.tune.plan import interval_figures
from trimtab.tune.planning.results import Interval

TONES: dict[str, Literal["good", "neutral", "doubtful", "bad"]] = {
    "roll out": "good",
    "wait": "doubtful",
    "roll back": "bad",
}
TONES |= {"helped": "good", "unclear": "doubtful", "hurt": "bad"}


def figures(name: str, interval: Interval | None) -> dict[str, Any]:
    return interval_figures(name, interval) if interval else dict.fromkeys([name, f"{name}_low", f"{name}_high"])


def note_blocks(notes: list[str], left_out: Mapping[str, int]) -> list[Block]:
    return [Text(each) for each in notes + [f"Left out {count:,} rows: {why}." for why, count in left_out.items()]]


def guardrail_table(guards: dict[str, dict[str, Any]], caption: str) -> list[Block]:
    rows = [{"guardrail": name, "state": each["state"], **each} for name, each in guards.items()]
    names = {"change_low": "95% low", "change_high": "95% high", "allowed": "worsening allowed"}
    formats = {"change": "+.1%", "95% low": "+.1%", "95% high": "+.1%", "worsening allowed": ".1%"}
    table = pl.DataFrame(rows).rename(names, strict=False)
    return [DataTable(table, "Guardrails", f"{caption} Positive is a rise.", formats)] if rows else []


def comparison_charts(reward: str, first_day: int, means: dict[str, np.ndarray]) -> list[Block]:
    """The daily means of a treated group and then of its control, and their gap. Day 0 is the start."""
    treated, control = means.values()
    days = np.arange(first_day, first_day + len(treated)) + 0.5
    gap = (treated - control) / np.where(control != 0, np.abs(control), np.nan)
    gap -= np.ma.masked_invalid(gap[:-first_day]).mean() or 0
    start = {"type": "line", "x0": 0, "x1": 0, "y0": 0, "y1": 1, "yref": "paper", "line": {"dash": "dot", "width": 1}}
    layout = {"xaxis": {"title": {"text": "days since the start"}}, "shapes": [start], "height": 260}
    lines = [{"x": days, "y": values, "name": name, "mode": "lines+markers"} for name, values in means.items()]
    relative = {"yaxis": {"tickformat": "+.1%", "title": {"text": "gap"}}}
    bars = {"data": [{"type": "bar", "x": days, "y": gap}], "layout": layout | relative}
    return [
        Chart({"data": lines, "layout": layout | {"yaxis": {"title": {"text": reward}}}}, f"Mean {reward}"),
        Chart(bars, "The gap between the two", "Less their usual difference before the start."),
    ]
