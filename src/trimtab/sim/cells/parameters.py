"""The 14 LTE parameters: the values that the standard allows, and the window of them that the operator uses."""

from dataclasses import replace
from typing import Any, NamedTuple

from trimtab.sim.truth import SimulatedKnob

# An array of NumPy or of JAX: the physics runs on either, so that the search can differentiate it.
Array = Any


class Parameters(NamedTuple):
    """One array per parameter, in the order of `STANDARD`."""

    tilt: Array
    rs_power: Array
    p_a: Array
    p_b: Array
    p0_pusch: Array
    alpha: Array
    cell_offset: Array
    a3_offset: Array
    hysteresis: Array
    time_to_trigger: Array
    a2_threshold: Array
    q_rx_lev_min: Array
    q_hyst: Array
    priority: Array


def _span(low: int, high: int, step: int = 1) -> tuple[float, ...]:
    return tuple(range(low, high + 1, step))


def _halves(low: int, high: int) -> tuple[float, ...]:
    return tuple(twice / 2 for twice in range(2 * low, 2 * high + 1))


# TS 36.331, in degrees, dB, dBm and ms. Tilt is the antenna's own, and not in that standard.
STANDARD = (
    SimulatedKnob("tilt", _span(0, 15), 9, max_change=4),
    SimulatedKnob("rs_power", _span(-60, 50), 13, max_change=3),
    SimulatedKnob("p_a", (-6, -4.77, -3, -1.77, 0, 1, 2, 3), -1.77),
    SimulatedKnob("p_b", _span(0, 3), 1),
    SimulatedKnob("p0_pusch", _span(-126, 24), -92),
    SimulatedKnob("alpha", (0, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1), 0.9),
    SimulatedKnob("cell_offset", (*_span(-24, -8, 2), *_span(-6, 6), *_span(8, 24, 2)), 0, max_change=4),
    SimulatedKnob("a3_offset", _halves(-15, 15), 2),
    SimulatedKnob("hysteresis", _halves(0, 15), 1.5),
    SimulatedKnob(
        "time_to_trigger", (0, 40, 64, 80, 100, 128, 160, 256, 320, 480, 512, 640, 1024, 1280, 2560, 5120), 320
    ),
    SimulatedKnob("a2_threshold", _span(-140, -44), -108),
    SimulatedKnob("q_rx_lev_min", _span(-140, -44, 2), -124),
    SimulatedKnob("q_hyst", (*_span(0, 6), *_span(8, 24, 2)), 4),
    SimulatedKnob("priority", _span(0, 7), 4),
)

_WINDOWS = Parameters(
    tilt=(5, 14),
    rs_power=(10, 16),
    p_a=(-4.77, 1),
    p_b=(0, 3),
    p0_pusch=(-100, -84),
    alpha=(0.8, 1),
    cell_offset=(-4, 4),
    a3_offset=(0, 5),
    hysteresis=(0, 4),
    time_to_trigger=(40, 1024),
    a2_threshold=(-120, -96),
    q_rx_lev_min=(-130, -120),
    q_hyst=(0, 10),
    priority=(2, 6),
)

KNOBS = tuple(
    replace(knob, levels=tuple(level for level in knob.levels if low <= level <= high))
    for knob, (low, high) in zip(STANDARD, _WINDOWS, strict=True)
)
