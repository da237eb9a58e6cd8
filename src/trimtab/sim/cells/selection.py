"""Which cell serves whom, and what moving between cells costs. None of it depends on the hour."""

from types import ModuleType
from typing import NamedTuple

from trimtab.sim.cells.layout import SERVING, Paths
from trimtab.sim.cells.parameters import Array, Parameters

FADING_DB = 4.0  # the spread of signal levels among the users of one spot
DB_PER_METRE = 0.25  # how fast a neighbour overtakes the serving cell along a user's way
BORDER_M = 60.0  # the way that a user at a border covers between two needed handovers


class Selection(NamedTuple):
    """Arrays over [spots, bands, SERVING], but for `gain_db`, which covers every cell heard."""

    gain_db: Array
    rsrp: Array
    share: Array  # of the spot's users. Those whom no cell admits are in no share
    handovers: Array  # per user and second
    airtime: Array  # the part of the time that is not lost to handovers and measurement gaps
    lag_db: Array  # signal lost by staying on a cell that is no longer the best
    late_failures: Array  # the chance that a session drops in a handover that came too late


def sigmoid(xp: ModuleType, x: Array) -> Array:
    return 0.5 + 0.5 * xp.tanh(0.5 * x)


def select(xp: ModuleType, paths: Paths, parameters: Parameters) -> Selection:
    # TR 36.814's sector antenna.
    downward = xp.minimum(12 * ((paths.elevation - parameters.tilt[paths.cell]) / 10) ** 2, 20)
    gain_db = -paths.loss_db - xp.minimum(paths.sideways_db + downward, 25)
    cell = Parameters(*(values[paths.cell[..., :SERVING]] for values in parameters))
    rsrp = cell.rs_power + gain_db[..., :SERVING]
    speed = paths.speed[:, None, None]

    # Event A3 fires once a neighbour has been better by offset plus hysteresis for the time to trigger.
    # Without hysteresis, fading keeps restarting that timer.
    margin = cell.a3_offset + cell.hysteresis
    wait = cell.time_to_trigger / 1000 * (1 + xp.exp(-cell.hysteresis))
    overshoot = margin + DB_PER_METRE * speed * wait

    # Margins, connected and idle, let a cell hold on to the users that it has.
    rank = (rsrp + cell.cell_offset + 0.2 * margin + 0.1 * cell.q_hyst) / FADING_DB
    odds = xp.exp(xp.maximum(rank - rank.max(axis=2, keepdims=True), -30))
    in_band = odds / odds.sum(axis=2, keepdims=True)
    at_border = 2 * (1 - in_band) / (2 - in_band)

    # Idle users camp by priority on a cell above q-RxLevMin. Below A2, connected users look for another band.
    admitted = in_band * (sigmoid(xp, (rsrp - cell.q_rx_lev_min) / (0.6 * FADING_DB)) + 1e-6)
    searching = sigmoid(xp, (cell.a2_threshold - rsrp) / FADING_DB)
    # Load balancing between bands favours the wide ones.
    width = paths.resource_blocks[paths.cell[..., :SERVING]] / 100
    appeal = admitted * width**2 * xp.exp(0.2 * cell.priority) * (1 - 0.75 * searching)
    covered = 1 - xp.prod(1 - admitted.sum(axis=2), axis=1)
    share = appeal * (covered / appeal.sum(axis=(1, 2)))[:, None, None]

    needed = speed / BORDER_M
    ping_pong = 2.5 * xp.exp(-xp.maximum(margin, -2) / 2 - wait / 0.6)
    # A large q-Hyst starts sessions on the wrong cell, and a small one has phones reselecting when they should start.
    wrong_start = 0.25 * (1 - xp.exp(-((cell.q_hyst / 8) ** 2)))
    reselecting = 0.25 * xp.exp(-cell.q_hyst / 2) * (1 + speed / 10)
    handovers = at_border * (needed + ping_pong + wrong_start)
    # Gaps for measuring other bands take 6 ms in every 40.
    airtime = (1 - 0.15 * searching) / (1 + 0.5 * handovers + 0.5 * at_border * reselecting)
    lag_db = at_border * overshoot**2 / (8 + xp.abs(overshoot)) * 0.35
    late_failures = 0.15 * at_border * needed * sigmoid(xp, (overshoot - 9) / 2)
    return Selection(gain_db, rsrp, share, handovers, airtime, lag_db, late_failures)
