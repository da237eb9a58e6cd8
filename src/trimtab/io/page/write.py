"""Blocks into HTML."""

import datetime
import html
import importlib.util
import json
import math
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from trimtab.io.page.blocks import COLOURS, Block, Chart, DataTable, Map
from trimtab.io.page.sectors import lay_out
from trimtab.io.store.atomic import FileKind, new_file

_HERE = Path(__file__).parent
_TITLE = re.compile(r'<link rel="icon" href="data:,">\s*<title>([^<]*)')
_TEMPLATE_TAG = re.compile(r"&lt;(br|/?b|/?extra)&gt;")


def write_page(path: str | os.PathLike[str], title: str, blocks: Iterable[Block]) -> None:
    """Write one file that holds all it needs and may load nothing else. It replaces only a page on its topic."""
    import jinja2

    blocks = list(blocks)
    data = {
        at: {"kind": type(block).__name__, **_data(block)}
        for at, block in enumerate(blocks)
        if isinstance(block, Chart | DataTable | Map)
    }
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    page = environment.from_string(_read(_HERE / "page.html")).render(
        title=title,
        blocks=[(type(block).__name__, block) for block in blocks],
        # With no "<" in it, nothing in the data can end its script element.
        data=json.dumps({"colours": COLOURS, "blocks": data}, separators=(",", ":")).replace("<", "\\u003c"),
        style=_read(_HERE / "page.css"),
        script="\n".join(_read(_HERE / f"{name}.js") for name in ("page", "chart", "table", "map")),
        plotly=_read(_plotly_script()) if any(isinstance(block, Chart) for block in blocks) else "",
    )
    with new_file(path, page_kind(title)) as temporary:
        temporary.write_text(page, encoding="utf-8")


def page_kind(title: str) -> FileKind:
    """Pages that `write_page` wrote on the topic of `title`, which is its first word: Plan, Trial, Tracking."""
    topic = title.split()[0]

    def matches(path: Path) -> bool:
        with path.open(encoding="utf-8", errors="replace") as file:
            found = _TITLE.search(file.read(4096))
        return found is not None and html.unescape(found[1]).split()[0] == topic

    return FileKind(f"{topic.lower()} report", matches)


def _data(block: Chart | DataTable | Map) -> dict[str, Any]:
    if isinstance(block, Chart):
        return {"figure": _plain(block.figure)}
    if isinstance(block, DataTable):
        return {"columns": _columns(block.frame, block.formats, block.labels)}
    layers, details = (_columns(frame, block.formats, {}) for frame in (block.layers, block.details))
    return lay_out(block) | {
        "names": list(block.names),
        "kilometres": block.kilometres,
        "layers": layers,
        "details": details,
    }


def _columns(frame: pl.DataFrame, formats: Mapping[str, str], labels: Mapping[str, pl.Series]) -> list[dict[str, Any]]:
    frame = frame.with_columns(
        pl.selectors.datetime().dt.to_string("%Y-%m-%d %H:%M"),
        pl.selectors.float().replace([math.nan, math.inf, -math.inf], None),
    )
    return [
        {
            "name": cells.name,
            "numeric": cells.dtype.is_numeric(),
            "format": formats.get(cells.name),
            "cells": (cells if cells.dtype.is_numeric() else cells.cast(pl.String)).to_list(),
            "labels": labels[cells.name].to_list() if cells.name in labels else None,
        }
        for cells in frame
    ]


def _plain(value: Any, key: str = "") -> Any:
    """A figure's part as strict JSON. Plotly reads some tags and links in strings, so those are escaped."""
    if isinstance(value, str):
        text = html.escape(value, quote=False)
        return _TEMPLATE_TAG.sub(r"<\1>", text) if key.endswith("template") else text
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, Mapping):
        return {name: _plain(each, name) for name, each in value.items()}
    if isinstance(value, datetime.date):  # Plotly has no zones: a time is shown on its own clock
        return value.strftime("%Y-%m-%d %H:%M:%S")
    if isinstance(value, pl.Series):
        return _plain(value.dt.to_string("%Y-%m-%d %H:%M:%S") if value.dtype == pl.Datetime else value.to_list(), key)
    if isinstance(value, list | tuple | range):
        return [_plain(each, key) for each in value]
    array = np.asarray(value)
    if array.dtype.kind == "M":
        return np.datetime_as_string(array, unit="s").tolist()
    return _plain(array.tolist(), key) if array.ndim or array.dtype != object else _plain(str(value))


def _plotly_script() -> Path:
    """Found without importing Plotly, which is slow."""
    package = importlib.util.find_spec("plotly")
    if package is None or package.origin is None:
        raise ModuleNotFoundError("Reports need the package plotly.")
    return Path(package.origin).parent / "package_data" / "plotly.min.js"


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8")
