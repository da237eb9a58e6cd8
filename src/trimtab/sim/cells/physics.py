"""From settings and users to load, interference, throughput and drops.

Written once for NumPy and JAX (`xp`), in float32. Powers are in units of the receiver's noise.
"""

from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple, Protocol

import numpy as np
from scipy.sparse import csr_array

from trimtab.sim.cells.layout import SERVING, Paths
from trimtab.sim.cells.parameters import Array, Parameters
from trimtab.sim.cells.selection import Selection, select

DOWNLINK_NOISE_DBM = -125.2  # per resource element, with a noise figure of 7 dB
UPLINK_NOISE_DBM = -117.4  # per resource block, with one of 4 dB
PHONE_DBM = 23.0
DOWNLINK_DEMAND = 0.26  # Mb/s per user
UPLINK_DEMAND = 0.03
UPLINK_PART = UPLINK_DEMAND / (DOWNLINK_DEMAND + UPLINK_DEMAND)
START_UP = 0.016  # seconds per megabit that a short transfer loses to round trips, on any link
DISTORTION = 0.004  # a transmitter's own noise, which caps the SINR at 24 dB
ROUNDS = 4  # of load causing interference and interference causing load


class Coupling(Protocol):
    """A sparse matrix with a row per entry of the weights' leading axes and a column per cell."""

    def from_cells(self, values: Array) -> Array: ...

    def to_cells(self, values: Array) -> Array: ...


Couple = Callable[[Array, Array, int], Coupling]


class SparseCoupling:
    def __init__(self, weights: np.ndarray, cell: np.ndarray, cells: int) -> None:
        self.rows = weights.shape[:-1]
        starts = np.arange(0, weights.size + 1, weights.shape[-1], dtype=np.int32)
        self.matrix = csr_array((weights.ravel(), cell.ravel(), starts), shape=(len(starts) - 1, cells))

    def from_cells(self, values: np.ndarray) -> np.ndarray:
        return (self.matrix @ values).reshape(*self.rows, -1)

    def to_cells(self, values: np.ndarray) -> np.ndarray:
        return self.matrix.T @ values.reshape(-1, values.shape[-1])


class State(NamedTuple):
    """The network at work. Arrays are [cells, hours], but for `selection` and `sinr`."""

    users: Array
    throughput: Array  # Mb/s, the mean over the cell's users
    drop_rate: Array
    downlink_load: Array
    uplink_load: Array
    uplink_rise: Array  # interference and noise over noise
    selection: Selection
    sinr: Array  # [spots, bands, SERVING, hours]


def _linear(xp: ModuleType, decibels: Array) -> Array:
    return xp.exp(decibels * 0.23025851)


def _soft_min(first: Array, second: Array) -> Array:
    return first * second / (first * first + second * second) ** 0.5


def _idle(offered: Array) -> Array:
    """The part of the time that a shared channel is free, which is also what a new transfer gets of it.

    Users who wait ask for less, so in overload that part falls as one over the load.
    """
    return 1 / (1 + offered)


def operate(xp: ModuleType, couple: Couple, paths: Paths, parameters: Parameters, crowd: Array) -> State:
    """The steady state in each hour, given the users at each spot as `crowd` [spots, hours]."""
    cells, spots = len(paths.resource_blocks), len(crowd)
    chosen = select(xp, paths, parameters)
    serving = paths.cell[..., :SERVING]
    by_spot = serving.reshape(spots, -1)
    users = couple(chosen.share.reshape(spots, -1), by_spot, cells).to_cells(crowd) + 1e-6
    links = couple(chosen.share[..., None], serving[..., None], cells)
    crowd_of_link = crowd[:, None, None]

    # The downlink, after TS 36.213: data goes out p-a above the reference signal, and lower again by p-b in the
    # symbols that carry that signal. An amplifier that cannot power every block leaves some unused.
    reference = _linear(xp, parameters.rs_power)
    plain = reference * _linear(xp, parameters.p_a)
    beside_reference = plain * (1.25 - 0.25 * parameters.p_b)
    per_block = xp.maximum(12 * plain, 2 * reference + 8 * beside_reference)
    blocks = paths.resource_blocks / (1 + (per_block * paths.resource_blocks / paths.amplifier_mw) ** 4) ** 0.25
    data = plain**0.75 * beside_reference**0.25
    busy_power = data * blocks / paths.resource_blocks
    gain = _linear(xp, chosen.gain_db - DOWNLINK_NOISE_DBM)
    own_gain = gain[..., :SERVING]
    heard = couple(gain, paths.cell, cells)
    # Data much stronger than its reference signal is decoded with a poor estimate of the channel.
    signal = own_gain * (data / (1 + 0.5 * data / reference))[serving] * _linear(xp, -chosen.lag_db)
    floor = (1 + DISTORTION * signal)[..., None]
    megabits_per_nat = 0.2 * blocks[:, None]
    load = xp.minimum(users / 100, 0.8)
    for _ in range(ROUNDS):
        # Reference signals are always on, and data only while the cell is busy.
        sent = 0.05 * reference[:, None] + busy_power[:, None] * load
        interference = heard.from_cells(sent)[:, :, None] - own_gain[..., None] * sent[serving]
        sinr = signal[..., None] / (xp.abs(interference) + floor)
        downlink_nats = xp.log(1.12 + sinr)  # the most robust coding carries something at any SINR
        offered = DOWNLINK_DEMAND * links.to_cells(crowd_of_link / downlink_nats) / megabits_per_nat
        load = 1 - _idle(offered)
    downlink = downlink_nats * (megabits_per_nat * _idle(offered))[serving]

    # The uplink: fractional power control, up to what the phone can put into four blocks.
    wanted = _linear(
        xp, parameters.p0_pusch[serving] - parameters.alpha[serving] * chosen.gain_db[..., :SERVING] - PHONE_DBM
    )
    power = _soft_min(xp.minimum(wanted, 100), 0.25)  # per block, as a part of the phone's
    up_gain = _linear(xp, chosen.gain_db + PHONE_DBM - UPLINK_NOISE_DBM)
    received = power * up_gain[..., :SERVING]
    reach = couple(up_gain, paths.cell, cells)
    emitting = couple(chosen.share * power, serving, cells)
    from_own_users = couple((chosen.share * received).reshape(spots, -1), by_spot, cells).to_cells(crowd)
    uplink_load = 0.6 * load
    for _ in range(ROUNDS - 2):
        airtime = uplink_load / users
        everyone = reach.to_cells(emitting.from_cells(airtime) * crowd[:, None])
        rise = 1 + xp.abs(everyone - (1 - 10 * DISTORTION) * from_own_users * airtime)
        uplink_sinr = received[..., None] / (rise[serving] + (4 * DISTORTION * received)[..., None])
        uplink_nats = xp.log(1.12 + 2 * uplink_sinr)  # two receive antennas
        demanded = UPLINK_DEMAND * links.to_cells(crowd_of_link / uplink_nats)
        uplink_idle = _idle(demanded / (0.12 * paths.resource_blocks[:, None]))
        uplink_load = 1 - uplink_idle
    # A phone fills the blocks that are free, as far as its power goes.
    blocks_inverse = (1 / (paths.resource_blocks[:, None] * uplink_idle))[serving] + 0.25 * power[..., None]
    seconds_per_megabit = START_UP + (1 - UPLINK_PART) / downlink + UPLINK_PART / 0.12 * blocks_inverse / uplink_nats
    throughput = links.to_cells(crowd_of_link * chosen.airtime[..., None] / seconds_per_megabit) / users

    failures = (chosen.late_failures + 0.004 * chosen.handovers)[..., None]
    failures = failures + 0.03 / (1 + 10 * sinr) + 0.01 / (1 + 10 * uplink_sinr)
    drop_rate = 0.001 + links.to_cells(crowd_of_link * failures) / users + 0.004 * load**4
    return State(users, throughput + 1e-3, drop_rate, load, uplink_load, rise, chosen, sinr)
