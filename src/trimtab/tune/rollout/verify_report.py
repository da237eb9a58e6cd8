"""The page of a verified trial."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
import polars as pl

from trimtab.io.page import Block, Chart, DataTable, Facts, Text, Verdict, write_page

if TYPE_CHECKING:
    from trimtab.tune.rollout.verify import Verification

_TONES: dict[str, Literal["good", "neutral", "bad"]] = {"roll out": "good", "wait": "neutral", "roll back": "bad"}


def write_report(result: "Verification", path: Path) -> None:
    summary, judgement = result.summary, result.judgement
    facts = {
        "Whole days": result.days,
        "Units on the plan": int(result.design.planned.sum()),
        "Units off their setting": len(result.off_setting),
    }
    blocks: list[Block] = [
        Verdict(f"{result.verdict.capitalize()}. {judgement.reason}", result.measured, _TONES[result.verdict]),
        Facts(facts),
        *_charts(result),
    ]
    if judgement.guards:
        table = pl.DataFrame([{"guardrail": name, **figures} for name, figures in summary["guardrails"].items()])
        table = table.rename({"change_low": "from", "change_high": "to", "allowed": "worsening allowed"})
        formats = {"change": "+.1%", "from": "+.1%", "to": "+.1%", "worsening allowed": ".1%"}
        blocks.append(DataTable(table, "Guardrails", "For the whole fleet on the plan. Positive is a rise.", formats))
    if len(result.off_setting):
        blocks.append(DataTable(result.off_setting, "Units off their setting", formats={"rows_on_setting": ".0%"}))
    method = "The interval is wider than an ordinary one so that it holds however many days you look at it."
    left_out = [f"Left out {count:,} rows: {reason}." for reason, count in summary["left_out"].items()]
    blocks += [Text(method, "Notes"), *map(Text, summary["notes"] + left_out)]
    write_page(path, "Trial result", blocks)


def _charts(result: "Verification") -> list[Chart]:
    (weighted, weight), first = result.totals.daily, result.totals.first_day
    means = np.divide(weighted, weight, out=np.full(weight.shape, np.nan), where=weight > 0)
    days = np.arange(first, first + means.shape[1]) + 0.5
    gap = (means[1] - means[0]) / np.where(means[0] != 0, np.abs(means[0]), np.nan)
    before = gap[:-first][~np.isnan(gap[:-first])]
    gap -= before.mean() if len(before) else 0
    start = {"type": "line", "x0": 0, "x1": 0, "y0": 0, "y1": 1, "yref": "paper", "line": {"dash": "dot", "width": 1}}
    layout = {"xaxis": {"title": {"text": "days since the start"}}, "shapes": [start], "height": 260}
    arms = [
        {"x": days, "y": means[arm], "name": name, "mode": "lines+markers"} for arm, name in ((1, "plan"), (0, "hold"))
    ]
    bars = [{"type": "bar", "x": days, "y": gap}]
    return [
        Chart({"data": arms, "layout": layout}, f"Mean {result.spec.reward.name} by arm"),
        Chart(
            {"data": bars, "layout": layout | {"yaxis": {"tickformat": "+.1%"}}},
            "The plan's arm against the held one",
            "Less their usual difference before the start.",
        ),
    ]
