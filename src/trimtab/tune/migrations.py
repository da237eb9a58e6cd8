"""Stored models of earlier format versions, brought to the present one."""

from typing import Any

import numpy as np

from trimtab.tune.models.additive.effect import DRAWS
from trimtab.tune.models.interface import even_normals
from trimtab.tune.models.panel.graph import Graph
from trimtab.tune.packing import pack

_FORM_ERROR = 0.06  # version 1 had no calibration, and allowed this standard deviation of its gains in its place

Arrays = dict[str, np.ndarray]


def _with_arrays(packed: Any, arrays: Arrays) -> Any:
    if isinstance(packed, dict):
        return (
            arrays[packed["array"]]
            if set(packed) == {"array"} and isinstance(packed["array"], str)
            else {name: _with_arrays(value, arrays) for name, value in packed.items()}
        )
    return [_with_arrays(item, arrays) for item in packed] if isinstance(packed, list) else packed


def _network(old: dict[str, Any], bases: list[dict[str, Any]]) -> dict[str, Any]:
    """Version 1 had a layer of tanh, which is a gate on a level of 1, less 1."""
    by_knobs, by_context, outer = old["by_knobs"], old["by_context"], old["outer"]
    level, bias = np.zeros_like(by_context), np.zeros((*by_context.shape[:2], 2), np.float32)
    level[:, 0], bias[:, 0] = 1, old["bias"][:, 0] - outer.sum(axis=1)
    steeper = np.array([1, 2], np.float32)
    layers = [
        {"by_input": np.dstack([0 * by_knobs, by_knobs]), "by_context": np.dstack([level, by_context])},
        {"by_input": outer * steeper, "by_context": bias * steeper},
    ]
    lines = 1 + np.flatnonzero(np.concatenate([basis["order"] for basis in bases]) == 0)
    facts, readout = np.arange(by_context.shape[1]), np.full((len(outer), 1, 1), 0.5, np.float32)
    return {
        "measures": [0],
        "whole": False,
        "inputs": lines,
        "facts": facts,
        "receiver": {"layers": layers, "readout": readout},
    } | dict.fromkeys(["sender", "by_heard"])


def _default(old: dict[str, Any]) -> dict[str, Any]:
    names = {"scale": "link", "noise": "covariance", "chance": "p_value", "chance_by_knob": "knob_p_values"}
    effects = [each and {names.get(name, name): value for name, value in each.items()} for each in old["effects"]]
    bases, reward = old["layout"]["bases"], effects[0] if effects else {}
    graph = {"alike": old["layout"]["alike"], "geometry": None}
    recipe = {
        "layout": {"bases": bases, "graph": graph if old["layout"]["has_neighbours"] else None},
        "context": old["context"],
        "cross_sectional": old["across"],
        "controls": old["steady"],
        "causes": np.empty(0, int),
    }
    kinds = Graph(old["layout"]["alike"], None).kinds * old["layout"]["has_neighbours"]
    slopes = np.pad([1 + _FORM_ERROR * even_normals(DRAWS, "form")], ((0, kinds), (0, 0)))
    model = {
        "recipe": recipe,
        "effects": effects,
        "network": reward.get("network") and _network(reward["network"], bases),
        "varied": np.flatnonzero([len(basis["order"]) for basis in bases]),
        "calibration": {"slopes": slopes, "points": reward.get("held_out", np.empty((0, 2))).T},
        "elasticity": 0.0,
        "usual_hold": old["usual_hold"],
        "notes": [],
    }
    histograms = [{"values": basis["grid"], "shares": basis["logged"]} for basis in bases]
    support = {"histograms": histograms, "least_part": old["support"]["least_part"], "radius": old["support"]["stray"]}
    support["farthest"] = support["radius"]
    support |= dict.fromkeys(["centre", "pooling"], np.zeros(len(bases)))
    return {"names": ["blend", "coordinate"], "model": model, "optimiser": {"support": support}}


def _paper(old: dict[str, Any], arrays: Arrays) -> dict[str, Any]:
    weights: dict[str, Any] = {}
    for name, array in arrays.items():
        *path, leaf = name.split(".")
        node = weights
        for step in path:
            node = node.setdefault(step, {})
        node[leaf] = array
    policy, memory, grid = weights["policy"], old["memory"], old["grid"]
    policy["unordered"] = [
        layer for _, layer in sorted(policy.get("unordered", {}).items(), key=lambda pair: int(pair[0]))
    ]
    grid = {
        name: [*map(np.array, value)] if name == "marks" else value and np.array(value) for name, value in grid.items()
    }
    histograms = []
    for marks, continuous, low, high, shares in zip(
        grid["marks"], grid["continuous"], *memory["ends"], memory["logged"], strict=True
    ):
        places = np.linspace(0, len(marks) - 1, len(shares), dtype=int)
        points = np.linspace(marks[0], marks[-1], len(shares)) if continuous else marks[places]
        values, place = np.unique(np.r_[low, points.clip(low, high), high], return_inverse=True)
        histograms.append({"values": values, "shares": np.bincount(place, np.r_[0, shares, 0])})
    encoder = {"grid": grid, "scales": old["scales"], "window": memory["window"], "usual_hold": memory["hold"]}
    model = {"encoder": encoder, "members": weights["ensemble"], "histograms": histograms, "notes": memory["notes"]}
    model |= {name: arrays[name] for name in ("check", "held_out_keys")}
    return {"names": ["ensemble", "gradient"], "model": model, "optimiser": {"encoder": encoder, "policy": policy}}


def from_version_1(method: str, learned: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    """What `Pipeline.from_archive` takes."""
    migrated: Arrays = {}
    return pack(
        _paper(learned, arrays) if method == "paper" else _default(_with_arrays(learned, arrays)), migrated
    ), migrated
