"""The pictures that both of track's reports show."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from trimtab.io.page import COLOURS, Chart, DataTable
from trimtab.track.models.response import TariffResponse
from trimtab.track.models.state import NORMAL_95
from trimtab.track.spec.schema import TrackSpec

BLUE, RED, GREEN, AMBER, PINK, SKY, GREY = COLOURS
FIRST_VIEW_DAYS = 5
FEW_GROUPS = 4  # beyond which their charts stand side by side
FEW_EVENTS = 150  # beyond which their intervals would hide each other


def tariff_colours(spec: TrackSpec) -> list[str]:
    """Cool for cheap tariffs, warm for dear ones."""
    cheap, dear = (BLUE, SKY, GREEN), (RED, AMBER, PINK)
    distances = np.arange(len(spec.tariffs)) - spec.default_index
    return [(dear if away > 0 else cheap)[(abs(away) - 1) % 3] if away else GREY for away in distances]


def line(x: Any, y: Any, name: str, colour: str, **style: Any) -> dict[str, Any]:
    return {"x": x, "y": y, "name": name, "mode": "lines", "line": {"color": colour, "width": 1.6, **style}}


def band(x: Any, low: np.ndarray, high: np.ndarray, colour: str) -> list[dict[str, Any]]:
    shade = "rgba({},{},{},0.18)".format(*bytes.fromhex(colour[1:]))
    edge = {"x": x, "mode": "lines", "line": {"width": 0}, "showlegend": False, "hoverinfo": "skip"}
    return [edge | {"y": low}, edge | {"y": high, "fill": "tonexty", "fillcolor": shade}]


def axes(x: str, y: str, **y_style: Any) -> dict[str, Any]:
    return {"xaxis": {"title": {"text": x}}, "yaxis": {"title": {"text": y}, **y_style}, "hovermode": "x unified"}


def tracking_chart(
    spec: TrackSpec, local: np.ndarray, loads: Mapping[str, np.ndarray], shares: np.ndarray, caption: str
) -> Chart:
    """Load above shares on one time axis. `loads` holds the load without steering, the target and the load."""
    times = pl.Series(local * 1000).cast(pl.Datetime("ms"))
    styles: list[tuple[str, dict[str, Any]]] = [("#AAAAAA", {"width": 1}), ("#222222", {"dash": "dot"}), (GREEN, {})]
    data = [
        line(times, values, name, colour, **style)
        for (name, values), (colour, style) in zip(loads.items(), styles, strict=True)
        if not np.isnan(values).all()
    ]
    for tariff, (name, colour) in enumerate(zip(spec.tariffs, tariff_colours(spec), strict=True)):
        if name != spec.default:
            area = {"yaxis": "y2", "stackgroup": "shares", "fillcolor": colour}
            data.append(line(times, shares[:, tariff].round(4), name, colour, width=0, shape="hv") | area)
    first = int(np.searchsorted(local, local[-1] - FIRST_VIEW_DAYS * 86_400))
    steps = [
        {"count": days, "label": label, "step": "day", "stepmode": "backward"}
        for days, label in [(1, "Day"), (7, "Week"), (30, "Month")]
    ]
    layout = axes(f"Time in {spec.local_zone}", f"{spec.load} per customer", domain=[0.32, 1])
    layout["xaxis"] |= {"range": [times[first], times[-1]], "anchor": "y2"}
    layout["xaxis"]["rangeselector"] = {
        "buttons": [*steps, {"step": "all", "label": "All"}],
        "x": 1,
        "xanchor": "right",
        "y": 1,
        "yanchor": "top",
    }
    layout |= {
        "yaxis2": {
            "domain": [0, 0.25],
            "range": [0, 1],
            "tickformat": ".0%",
            "title": {"text": "Share"},
            "fixedrange": True,
        },
        "height": 520,
    }
    return Chart({"data": data, "layout": layout}, "Load, goal and shares", caption)


def response_charts(
    spec: TrackSpec, groups: list[str], response: TariffResponse, truth: np.ndarray | None = None
) -> list[Chart]:
    slots, charts = response.usual.shape[1], []
    hours, day = np.linspace(0, 24, slots + 1), np.arange(slots + 1) % slots
    for group, label in enumerate(groups or [""]):
        data = []
        for tariff, (name, colour) in enumerate(zip(spec.tariffs, tariff_colours(spec), strict=True)):
            if name != spec.default:
                effect, margin = response.effect[group, day, tariff], NORMAL_95 * response.std[group, day, tariff]
                hover: dict[str, Any] = {"customdata": np.column_stack([effect - margin, effect + margin])}
                hover |= {"hovertemplate": "%{y:.3g} (%{customdata[0]:.3g} to %{customdata[1]:.3g})"}
                data += [
                    *band(hours, effect - margin, effect + margin, colour),
                    line(hours, effect, name, colour) | hover,
                ]
                if truth is not None:
                    data.append(line(hours, truth[group, day, tariff], f"{name}, true", colour, dash="dot"))
        layout = axes("Local hour", f"Change in {spec.load}")
        layout["xaxis"] |= {"dtick": 3, "range": [0, 24]}
        title = f"Learned response of {label}" if label else "Learned response"
        caption = "Per customer on the tariff, with the 95% interval."
        charts.append(Chart({"data": data, "layout": layout}, title, caption, wide=len(response.usual) <= FEW_GROUPS))
    return charts


def response_table(spec: TrackSpec, groups: list[str], response: TariffResponse) -> DataTable:
    rows, rebounds = [], []
    for group, label in enumerate(groups or ["all"]):
        usual = np.abs(response.usual[group]).mean() or 1.0
        for tariff, name in enumerate(spec.tariffs):
            if name != spec.default:
                effect, margin = (
                    response.effect[group, :, tariff].mean(),
                    NORMAL_95 * response.mean_std[group, tariff],
                )
                row = {"Group": label, "Tariff": name, "Change in load": effect / usual}
                rows.append(row | {"95% from": (effect - margin) / usual, "95% to": (effect + margin) / usual})
                if response.rebound.size:
                    back, unsure = response.rebound[group].sum(), NORMAL_95 * response.rebound_std[group]
                    rebounds.append(f"{round(100 * back)}% ± {unsure:.0%}")
                    rows[-1] |= {"Rebound": back, "Anticipation": response.anticipation[group]}
                    rows[-1] |= {"Snapback": response.snapback[group]}
    frame = pl.DataFrame(rows)
    formats = dict.fromkeys(frame.columns[2:5], "+.1%") | dict.fromkeys(frame.columns[5:], "+.0%")
    labels = {"Rebound": pl.Series(rebounds)} if rebounds else {}
    caption = "The day's mean, as a fraction of the usual load. Rebound is the part of moved load that returns later."
    if response.rebound.size:
        caption += " Anticipation and snapback are the swing just before and just after an event, over its effect."
    return DataTable(frame if groups else frame.drop("Group"), "Response over the day", caption, formats, labels)


def error_chart(days: Any, errors: Mapping[str, np.ndarray], caption: str) -> Chart:
    """`errors` holds each day's sum of squares without steering, with it, and perhaps at best."""
    data = [
        line(days, np.cumsum(daily), name, colour)
        for (name, daily), colour in zip(errors.items(), ("#AAAAAA", GREEN, BLUE), strict=False)
    ]
    figure = {"data": data, "layout": axes("Days of steering", "Squared error so far", rangemode="tozero")}
    return Chart(figure, "Error against no steering", caption, wide=False)


def delivery_chart(events: pl.DataFrame, zone: str) -> Chart:
    data: list[dict[str, Any]] = []
    for name, colour in (("dear", RED), ("cheap", BLUE)):
        own = events.filter(tariffs=name).drop_nulls("delivered")
        if len(own):
            margin = {
                "array": own["delivered_high"] - own["delivered"],
                "thickness": 0.6,
                "width": 0,
                "visible": len(own) <= FEW_EVENTS,
            }
            points = {"x": own["start"], "mode": "markers"}
            data.append(
                points
                | {
                    "y": own["delivered"],
                    "name": f"Delivered, {name}",
                    "marker": {"color": colour, "size": 6},
                    "error_y": margin | {"color": colour},
                }
            )
            dash = {"symbol": "line-ew", "size": 9, "line": {"color": "#222222", "width": 1.5}}
            data.append(
                points
                | {
                    "y": own["promised"],
                    "name": "Promised",
                    "marker": dash,
                    "legendgroup": "promised",
                    "showlegend": len(data) == 1,
                }
            )
    layout = axes(
        f"Start of the event, in {zone}", "Change in load", tickformat="+.0%", hoverformat="+.1%", rangemode="tozero"
    )
    caption = "One event's load is noisy, so its 95% interval is far wider than that of the total."
    return Chart({"data": data, "layout": layout}, "Delivered against promised, by event", caption)


def events_table(events: pl.DataFrame, zone: str) -> DataTable:
    titles = ["Start", "Hours", "Tariffs", "Withheld", "Promised", "Delivered", "95% from", "95% to"]
    frame = events.with_columns(
        pl.col("start").dt.to_string("%Y-%m-%d %H:%M"), pl.col("withheld").replace_strict({True: "yes", False: ""})
    )
    caption = f"Times are in {zone}. Changes are of the load without steering."
    return DataTable(
        frame.rename(dict(zip(frame.columns, titles, strict=True))).reverse(),
        "Events",
        caption,
        dict.fromkeys(titles[4:], "+.1%"),
    )
