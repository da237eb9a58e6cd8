"""A plan's report: the verdict first, then the evidence for it, then every unit."""

import os
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from trimtab.io.page import Block, Chart, DataTable, Facts, Heading, Text, Verdict, write_page
from trimtab.tune.data.moments import counted, decimals
from trimtab.tune.planning.allowed import differs
from trimtab.tune.planning.results import GuardrailOutlook, HeldOut, Interval
from trimtab.tune.report_curves import BLUE, GREY, ORANGE, curve_blocks, knob_title
from trimtab.tune.unit_map import setting_labels, unit_map, value_labels

if TYPE_CHECKING:
    from trimtab.tune.plan import Plan

MOST_POINTS = 2000
MOST_BARS = 30
GAINS = {"gain": "network gain", "own_gain": "own gain"}


def write_report(plan: "Plan", path: str | os.PathLike[str]) -> None:
    curves = curve_blocks(plan.spec, plan.proposal.curves, plan.log.current, plan.proposal.settings)
    blocks = [*_answer(plan), *_map(plan), *curves, *_moves(plan), *_held_out(plan.proposal.held_out), *_units(plan)]
    write_page(path, f"Plan for {plan.spec.reward.name}", blocks)


def _range(interval: Interval) -> str:
    return f"{interval.low:+.{decimals(interval)}%} to {interval.high:+.{decimals(interval)}%}"


def _verdict(plan: "Plan") -> Verdict:
    summary, total, reward = plan.summary, plan.proposal.total, plan.spec.reward
    fleet = counted(summary["units"], "unit")
    if not summary["changed"]:
        reason, units = Counter(plan.proposal.reasons).most_common(1)[0]
        why = "Why" if units == summary["units"] else f"Why, for {units:,} of them"
        return Verdict(f"Keep the current settings of the {fleet}.", f"{why}: {reason.rstrip('.')}.")
    direction = "rise" if (total.value >= 0) == (reward.goal == "max") else "fall"
    size = f"{abs(total.value):.{decimals(total)}%}"
    text = f"Change {summary['changed']:,} of {fleet}: {reward.name} should {direction} by {size}."
    detail = f"The gain's 95% interval is {_range(total)}, against keeping the current settings. "
    if doubts := [rail for rail in plan.proposal.guardrails if not rail.resolved]:
        worst = "; ".join(_worst_case(plan, rail) for rail in doubts)
        advice = "Do not roll this plan out without a trial that clears it."
        return Verdict(
            f"The log cannot tell whether the plan keeps to its guardrail: {worst}.",
            f"{advice}\n{text} {detail}",
            "doubtful",
        )
    if outside := 0 if plan.proposal.outside is None else int(plan.proposal.outside.sum()):
        doubt = f"The log has no evidence on the new settings of {counted(outside, 'unit')}, so this is partly a guess."
        return Verdict(text, detail + doubt, "bad" if total.value <= 0 else "doubtful")
    if total.low <= 0:
        return Verdict(text, detail + "The log does not rule out a loss.", "bad" if total.value <= 0 else "neutral")
    return Verdict(text, detail + "This is a prediction from the log: a trial can confirm it.", "good")


def _worst_case(plan: "Plan", rail: GuardrailOutlook) -> str:
    rule = plan.spec.guardrails[rail.name]
    way, worst = ("rise", rail.change.high) if rule.goal == "min" else ("fall", -rail.change.low)
    if worst > 0 and rule.is_relative and worst > rule.tolerance:
        return f"{rail.name} may {way} by up to {worst:.1%}, where {rule.tolerance:.1%} is allowed"
    return f"{rail.name} may {way} too far in some units"


def _answer(plan: "Plan") -> Iterator[Block]:
    summary = plan.summary
    yield _verdict(plan)
    yield Facts(
        {
            "Predicted gain": f"{plan.proposal.total.value:+.{decimals(plan.proposal.total)}%}",
            "Units changed": f"{summary['changed']:,} of {summary['units']:,}",
            **_own_figures(summary),
            "Values changed": f"{differs(plan.proposal.settings, plan.log.current).sum():,}",
            "Runs from (UTC)": summary["start"][:16].replace("T", " "),
            "Method": plan.method,
        }
    )
    for rail in plan.proposal.guardrails if summary["changed"] else []:
        rule = plan.spec.guardrails.get(rail.name)
        change = f"{rail.change.value:+.{decimals(rail.change)}%}"
        text = f"Predicted to change by {change} (95% interval {_range(rail.change)})."
        if rail.change.low == rail.change.high and not rail.resolved:
            text = "The log gives no estimate of its change."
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


def _own_figures(summary: dict[str, Any]) -> dict[str, str]:
    if not summary["changed"] or "own_gain" not in summary:
        return {}
    figures = {"Changed units' own gain": f"{summary['own_gain']:+.1%}"}
    if "neighbours_gain" in summary:
        figures["Their neighbours' gain"] = f"{summary['neighbours_gain']:+.1%}"
    now, change = summary["reward_now"], summary["reward_change"]
    return figures | {
        "Expected to lose 1% or more": counted(summary["expected_to_lose"], "unit"),
        f"Mean {summary['reward']}": f"{now:.4g} → {now + change:.4g}",
    }


def _map(plan: "Plan") -> list[Block]:
    table = plan.table
    figures = table.select("status", *(name for name in GAINS if name in table.columns), "reason")
    found = unit_map(plan.spec, plan.log, plan.proposal.settings, figures, GAINS) if plan.summary["changed"] else []
    return [Heading("Map"), *found] if found else []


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
            x: Any = value_labels(space.decode(knob, seen))
            edges = np.append(seen, np.inf)
        else:
            edges = np.linspace(seen[0], seen[-1], MOST_BARS + 1)
            x = (edges[1:] + edges[:-1]) / 2
        bars = [
            {"type": "bar", "name": name, "x": x, "y": np.histogram(values, edges)[0], "marker": {"color": colour}}
            for name, values, colour in zip(("current", "planned"), both, (GREY, ORANGE), strict=True)
        ]
        layout = {
            "height": 240,
            "xaxis": {"type": "category" if listed else "linear", "title": knob_title(plan.spec, knob)}
            | ({} if space.unordered[knob] else {"nticks": 7}),
            "yaxis": {"title": {"text": "units"}},
        }
        title = f"{space.names[knob]}: changed in {counted(moved[knob], 'unit')}"
        yield Chart({"data": bars, "layout": layout}, title, wide=False)


def _held_out(held_out: HeldOut) -> Iterator[Block]:
    yield Heading("Predicted against measured")
    known = np.isfinite(held_out.predicted) & np.isfinite(held_out.measured)
    predicted, measured = held_out.predicted[known], held_out.measured[known]
    if len(measured) < 2 or not np.ptp(measured):
        yield Text("The log is too small or too even to fit the model on one part and test it on another.")
        return
    explained = 1 - np.mean((measured - predicted) ** 2) / measured.var()
    caption = (
        f"{counted(len(measured), 'measurement')}, each predicted by a fit that left it out. Points on the "
        f"dotted line were predicted exactly. They explain {max(explained, 0):.0%} of the variance."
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
    table, knobs = plan.table, plan.spec.space.names
    gains = [name for name in GAINS if name in table.columns]
    outside = [pl.col("outside_data").replace_strict({True: "outside", False: ""})] * ("outside_data" in table.columns)
    order = np.argsort(-table["gain"].to_numpy(), kind="stable")
    labels = {
        name: cells[order]
        for name, cells in setting_labels(plan.spec, plan.log.current, plan.proposal.settings).items()
    }
    yield Heading("Units")
    for reason, units in Counter(table.filter(status="kept")["reason"]).most_common(3):
        yield Text(f"{counted(units, 'unit')} kept, with the reason “{reason}”.")
    yield DataTable(
        table.select(pl.first(), "status", *gains, *outside, *knobs, "reason")[order],
        caption="Gain is a unit's predicted effect on the network, as a part of its own reward, largest first. Own "
        "gain is the change in its own reward, with what its neighbours do to it. Click a heading to sort: a knob "
        "sorts by its planned value.",
        formats=dict.fromkeys(gains, "+.1%"),
        labels=labels,
    )
