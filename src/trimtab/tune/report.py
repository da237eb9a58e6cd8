"""A plan's report: the verdict first, then the evidence for it, then every unit."""

import os
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from trimtab.io.page import COLOURS, Block, Chart, DataTable, Facts, Heading, Text, Verdict, write_page
from trimtab.tune.data.moments import counted
from trimtab.tune.planning.allowed import differs
from trimtab.tune.planning.results import Curve, HeldOut, Interval

if TYPE_CHECKING:
    from trimtab.tune.plan import Plan

BLUE, ORANGE, GREY = COLOURS[0], COLOURS[1], "#b4bcc8"
MOST_POINTS = 2000
MOST_BARS = 30


def write_report(plan: "Plan", path: str | os.PathLike[str]) -> None:
    blocks = [*_answer(plan), *_curves(plan), *_moves(plan), *_held_out(plan.proposal.held_out), *_units(plan)]
    write_page(path, f"Plan for {plan.spec.reward.name}", blocks)


def _range(interval: Interval) -> str:
    return f"{interval.low:+.1%} to {interval.high:+.1%}"


def _verdict(plan: "Plan") -> Verdict:
    summary, total, reward = plan.summary, plan.proposal.total, plan.spec.reward
    fleet = counted(summary["units"], "unit")
    if not summary["changed"]:
        reason, units = Counter(plan.proposal.reasons).most_common(1)[0]
        why = "Why" if units == summary["units"] else f"Why, for {units:,} of them"
        return Verdict(f"Keep the current settings of the {fleet}.", f"{why}: {reason.rstrip('.')}.")
    direction = "rise" if (total.value >= 0) == (reward.goal == "max") else "fall"
    text = f"Change {summary['changed']:,} of {fleet}: {reward.name} should {direction} by {abs(total.value):.1%}."
    detail = f"The gain's 95% interval is {_range(total)}, against keeping the current settings. "
    if total.low <= 0:
        return Verdict(text, detail + "The log does not rule out a loss.", "bad" if total.value <= 0 else "neutral")
    return Verdict(text, detail + "This is a prediction from the log: a trial can confirm it.", "good")


def _answer(plan: "Plan") -> Iterator[Block]:
    summary = plan.summary
    yield _verdict(plan)
    yield Facts(
        {
            "Predicted gain": f"{plan.proposal.total.value:+.1%}",
            "Units changed": f"{summary['changed']:,} of {summary['units']:,}",
            "Values changed": f"{differs(plan.proposal.settings, plan.log.current).sum():,}",
            f"Runs from {summary['start'][11:16]} UTC on": summary["start"][:10],
            "Method": plan.method,
        }
    )
    for rail in plan.proposal.guardrails if summary["changed"] else []:
        rule = plan.spec.guardrails.get(rail.name)
        text = f"Predicted to change by {rail.change.value:+.1%} (95% interval {_range(rail.change)})."
        if rule is not None and rule.limit is not None:
            text += f" The spec lets no unit go {'above' if rule.goal == 'min' else 'below'} {rule.limit:g}."
        if rule is not None and rule.is_relative:
            text += f" The spec lets it {'rise' if rule.goal == 'min' else 'fall'} by {rule.tolerance:.1%} at most."
        if not rail.resolved:
            text += " The log is too noisy to tell whether this guardrail holds."
        yield Text(text, f"Guardrail: {rail.name}")
    left_out = [f"Left out {counted(rows, 'row')}: {why}." for why, rows in summary["left_out"].items() if rows]
    for number, note in enumerate([*summary["notes"], *left_out]):
        yield Text(note, "" if number else "Notes")


def _curves(plan: "Plan") -> Iterator[Block]:
    space, curves = plan.spec.space, plan.proposal.curves
    yield Heading("What each knob does")
    yield Text(
        "The fleet's mean gain from moving one knob to each value while the others stay, with its 95% band. "
        "The strongest knobs come first. Grey bars show where the log has data: elsewhere, the curve is a guess."
    )
    for knob, curve in sorted(enumerate(curves), key=lambda pair: -np.ptp(np.append(np.nan_to_num(pair[1].gain), 0))):
        labels = space.decode(knob, curve.values) if space.unordered[knob] else None
        yield Chart(_curve_figure(curve, labels), space.names[knob], wide=False)


def _curve_figure(curve: Curve, labels: pl.Series | None) -> dict[str, Any]:
    x = curve.values if labels is None else labels
    logged = {
        "type": "bar",
        "x": x,
        "y": curve.logged,
        "marker": {"color": GREY, "opacity": 0.6},
        "hovertemplate": "%{x}: %{y:.0%} of the log<extra></extra>",
    }
    line = {
        "x": x,
        "y": curve.gain,
        "yaxis": "y2",
        "customdata": np.stack([curve.low, curve.high], axis=1),
        "hovertemplate": "%{x}: %{y:+.1%} (%{customdata[0]:+.1%} to %{customdata[1]:+.1%})<extra></extra>",
    }
    if labels is None and len(x) > 1:
        edge = {"x": x, "yaxis": "y2", "mode": "lines", "line": {"width": 0}, "hoverinfo": "skip"}
        band = [edge | {"y": curve.low}, edge | {"y": curve.high, "fill": "tonexty", "fillcolor": "rgba(0,114,178,.2)"}]
        traces = [*band, line | {"mode": "lines", "line": {"color": BLUE}}]
    else:
        bars = {"array": curve.high - curve.gain, "arrayminus": curve.gain - curve.low}
        traces = [line | {"mode": "markers", "marker": {"color": BLUE, "size": 8}, "error_y": bars}]
    # At least a percent either way, so that a flat curve looks flat.
    ends = np.nan_to_num(np.concatenate([curve.low, curve.high, [-0.01, 0.01]]))
    margin = 0.08 * np.ptp(ends)
    layout = {
        "showlegend": False,
        "margin": {"t": 10, "b": 30},
        "height": 220,
        "xaxis": {"type": "linear" if labels is None else "category", "zeroline": False, "showgrid": False},
        "yaxis": {"visible": False, "range": [0, 6 * (np.nan_to_num(curve.logged).max(initial=0) or 1)]},
        "yaxis2": {
            "overlaying": "y",
            "tickmode": "auto",
            "nticks": 6,
            "tickformat": "+.1~%",
            "range": [ends.min() - 3 * margin, ends.max() + margin],
        },
    }
    return {"data": [logged, *traces], "layout": layout}


def _moves(plan: "Plan") -> Iterator[Block]:
    space, current, planned = plan.spec.space, plan.log.current, plan.proposal.settings
    moved = differs(planned, current).sum(axis=0)
    if not moved.any():
        return
    yield Heading("Current and planned values")
    if kept := [name for name, units in zip(space.names, moved, strict=True) if not units]:
        yield Text(f"No unit changes {', '.join(kept)}.")
    for knob in np.flatnonzero(moved).tolist():
        both = [values[~np.isnan(values)] for values in (current[:, knob], planned[:, knob])]
        seen = np.unique(np.concatenate(both))
        if listed := space.unordered[knob] or len(seen) <= MOST_BARS:
            x: Any = space.decode(knob, seen).cast(pl.String)
            edges = np.append(seen, np.inf)
        else:
            edges = np.linspace(seen[0], seen[-1], MOST_BARS + 1)
            x = (edges[1:] + edges[:-1]) / 2
        bars = [
            {"type": "bar", "name": name, "x": x, "y": np.histogram(values, edges)[0], "marker": {"color": colour}}
            for name, values, colour in zip(("current", "planned"), both, (GREY, ORANGE), strict=True)
        ]
        layout = {
            "height": 220,
            "margin": {"b": 30},
            "xaxis": {"type": "category" if listed else "linear"} | ({} if space.unordered[knob] else {"nticks": 7}),
            "yaxis": {"title": {"text": "units"}},
        }
        title = f"{space.names[knob]}: changed in {counted(moved[knob], 'unit')}"
        yield Chart({"data": bars, "layout": layout}, title, wide=False)


def _held_out(held_out: HeldOut) -> Iterator[Block]:
    yield Heading("Predicted against measured")
    known = np.isfinite(held_out.predicted) & np.isfinite(held_out.measured)
    predicted, measured = held_out.predicted[known], held_out.measured[known]
    if len(measured) < 2 or not np.ptp(measured):
        yield Text("The log is too small or too even to hold any of it out and test the model on that part.")
        return
    explained = 1 - np.mean((measured - predicted) ** 2) / measured.var()
    caption = (
        f"{counted(len(measured), 'measurement')} that the predicting model never saw. Points on the dotted line were "
        f"predicted exactly. The predictions explain {max(explained, 0):.0%} of the variance."
    )
    if len(measured) > MOST_POINTS:
        caption += f" {MOST_POINTS:,} are drawn, picked at random."
    drawn = np.random.default_rng(0).permutation(len(measured))[:MOST_POINTS]
    ends = [predicted.min(), predicted.max()]
    traces = [
        {
            "x": predicted[drawn],
            "y": measured[drawn],
            "mode": "markers",
            "marker": {"color": BLUE, "size": 5, "opacity": 0.4},
            "hovertemplate": "predicted %{x:.3~g}, measured %{y:.3~g}<extra></extra>",
        },
        {"x": ends, "y": ends, "mode": "lines", "line": {"color": ORANGE, "dash": "dot"}, "hoverinfo": "skip"},
    ]
    axes = {"xaxis": {"title": {"text": "predicted"}}, "yaxis": {"title": {"text": "measured"}}}
    title = held_out.quantity[:1].upper() + held_out.quantity[1:]
    yield Chart({"data": traces, "layout": axes | {"showlegend": False}}, title, caption)


def _units(plan: "Plan") -> Iterator[Block]:
    table, moved = plan.table, differs(plan.proposal.settings, plan.log.current)
    knobs = [
        pl.when(pl.Series(moved[:, knob]))
        .then(pl.concat_str(pl.lit(plan.current[name]), pl.lit(table[name]), separator=" → "))
        .otherwise(table[name].cast(pl.String))
        .alias(name)
        for knob, name in enumerate(plan.spec.space.names)
    ]
    rows = table.select(table.to_series(0), "status", "gain", *knobs, "reason")
    yield Heading("Units")
    for reason, units in Counter(table.filter(status="kept")["reason"]).most_common(3):
        yield Text(f"{counted(units, 'unit')} kept, with the reason “{reason}”.")
    yield DataTable(
        rows.sort("gain", descending=True, maintain_order=True),
        caption="Each unit's own predicted gain, largest first. Click a heading to sort.",
        formats={"gain": "+.1%"},
    )
