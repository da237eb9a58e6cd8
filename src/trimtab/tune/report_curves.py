"""The charts of a plan's report that show what each knob does, and where the units are on it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from trimtab.io.page import COLOURS, Block, Chart, Heading, Text
from trimtab.tune.planning.allowed import differs
from trimtab.tune.planning.results import Curve
from trimtab.tune.spec.schema import Spec
from trimtab.tune.unit_map import value_labels

BLUE, ORANGE, GREY, INK = COLOURS[0], COLOURS[1], "#b4bcc8", "#1c2430"
MOST_TICKS = 12
_MOST_MARKS = 25


def curve_blocks(spec: Spec, curves: list[Curve], current: np.ndarray, planned: np.ndarray) -> Iterator[Block]:
    """A curve with no band was not estimated but fixed at zero. Drawn, it would claim to be certain."""
    space, reward = spec.space, spec.reward
    drawn = [knob for knob, curve in enumerate(curves) if np.any(curve.high > curve.low)]
    yield Heading("What each knob does")
    if drawn:
        yield Text(
            f"The change in the fleet's {reward.name} if all units set one knob to each value while the others stay, "
            f"with its 95% band. {'Higher' if reward.goal == 'max' else 'Lower'} is better, and the strongest knobs "
            "come first. A larger mark stands for more units. Grey bars show where the log has data: elsewhere, the "
            "curve is a guess."
        )
    for knob in sorted(drawn, key=lambda knob: -np.ptp(np.append(np.nan_to_num(curves[knob].gain), 0))):
        yield Chart(
            _figure(spec, knob, curves[knob], current[:, knob], planned[:, knob]), space.names[knob], wide=False
        )
    others = [knob for knob in range(len(curves)) if knob not in drawn]
    if fixed := [space.names[knob] for knob in others if np.count_nonzero(curves[knob].logged) < 2]:
        yield Text(
            f"No curve for {', '.join(fixed)}: the log has one value only. `trimtab tune explore` can try others."
        )
    if unclear := [space.names[knob] for knob in others if space.names[knob] not in fixed]:
        yield Text(f"No curve for {', '.join(unclear)}: the log shows no clear effect, which does not rule one out.")


def knob_title(spec: Spec, knob: int) -> dict[str, str]:
    name = spec.space.names[knob]
    measure = spec.knobs[name].measured_in
    return {"text": f"{name} ({measure})" if measure else name}


def _figure(spec: Spec, knob: int, curve: Curve, current: np.ndarray, planned: np.ndarray) -> dict[str, Any]:
    space, levels = spec.space, spec.space.levels[knob]
    # Listed values, such as timers that double, are spaced evenly and each is a tick.
    listed = levels if space.unordered[knob] or spec.knobs[space.names[knob]].values else None

    def place(values: np.ndarray) -> np.ndarray:
        return values if listed is None else np.interp(values, listed, np.arange(len(listed)))

    def label(values: np.ndarray) -> Any:
        return value_labels(space.decode(knob, values))

    x, text, change = place(curve.values), label(curve.values), spec.reward.sign * curve.gain
    low, high = np.sort(spec.reward.sign * np.stack([curve.low, curve.high]), axis=0)
    logged: dict[str, Any] = {
        "type": "bar",
        "x": x,
        "y": curve.logged,
        "marker": {"color": GREY, "opacity": 0.6},
        "hoverinfo": "skip",
    }
    line = {
        "x": x,
        "y": change,
        "yaxis": "y2",
        "text": text,
        "customdata": np.stack([low, high, curve.logged], axis=1),
        "hovertemplate": "%{text}: %{y:+.1%} (%{customdata[0]:+.1%} to %{customdata[1]:+.1%})"
        "<br>%{customdata[2]:.0%} of the log<extra></extra>",
    }
    if space.unordered[knob] or len(x) < 2:
        bars = {"array": high - change, "arrayminus": change - low}
        traces = [logged, line | {"mode": "markers", "marker": {"color": BLUE, "size": 6}, "error_y": bars}]
    else:
        edge = {"x": x, "yaxis": "y2", "mode": "lines", "line": {"width": 0}, "hoverinfo": "skip"}
        band = [edge | {"y": low}, edge | {"y": high, "fill": "tonexty", "fillcolor": "rgba(0,114,178,.2)"}]
        traces = [logged, *band, line | {"mode": "lines", "line": {"color": BLUE}}]
    traces = [trace | {"showlegend": False} for trace in traces]
    marks = [("planned", planned, {"color": ORANGE, "opacity": 0.75})] if differs(planned, current).any() else []
    marks.append(("current", current, {"color": INK, "symbol": "circle-open"}))
    tallies = [_tally(values) for _, values, _ in marks]
    most = max(units.max(initial=1) for _, units in tallies)
    for (name, _, style), (at, units) in zip(marks, tallies, strict=True):
        marker = style | {"size": 2 + 14 * np.sqrt(units / most)}
        on_curve = {"x": place(at), "y": np.interp(place(at), x, change), "yaxis": "y2", "mode": "markers"}
        traces.append(on_curve | {"name": name, "marker": marker, "hoverinfo": "skip", "cliponaxis": False})
    axis: dict[str, Any] = {"title": knob_title(spec, knob), "zeroline": False, "showgrid": False}
    if listed is not None:
        ticks = listed if space.unordered[knob] else listed[:: -(-len(listed) // MOST_TICKS)]
        axis |= {"tickvals": place(ticks), "ticktext": label(ticks)}
    # At least a percent either way, so that a flat curve looks flat.
    ends = np.nan_to_num(np.concatenate([low, high, [-0.01, 0.01]]))
    margin = 0.08 * np.ptp(ends)
    layout = {
        "hovermode": "x",
        "legend": {"itemsizing": "constant", "itemclick": False, "traceorder": "reversed"},
        "margin": {"t": 24},
        "xaxis": axis,
        "yaxis": {"visible": False, "range": [0, 6 * (np.nan_to_num(curve.logged).max(initial=0) or 1)]},
        "yaxis2": {
            "title": {"text": f"change in {spec.reward.name}"},
            "overlaying": "y",
            "tickmode": "auto",
            "nticks": 7,
            "tickformat": "+.1~%",
            "range": [ends.min() - 3 * margin, ends.max() + margin],
        },
    }
    return {"data": traces, "layout": layout}


def _tally(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values that units have, and how many have each. Too many values are binned."""
    values = values[~np.isnan(values)]
    distinct, units = np.unique(values, return_counts=True)
    if len(distinct) <= _MOST_MARKS:
        return distinct, units
    units, totals = (np.histogram(values, _MOST_MARKS, weights=each)[0] for each in (None, values))
    return totals[units > 0] / units[units > 0], units[units > 0]
