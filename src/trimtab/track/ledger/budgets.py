"""Each group's two accounts, of dear time and of the bill: what periods earn, and what their shares spend.

Dear time is in periods per customer. The bill is that of a customer who keeps to the baseline, in periods of the
group's typical load, times a price.
"""

import numpy as np
from jaxtyping import Float

from trimtab.track.ledger.periods import COUNTED, GRAIN, accounts
from trimtab.track.spec.schema import TrackSpec


def billed_load(records: np.ndarray, typical: Float[np.ndarray, " groups"]) -> Float[np.ndarray, "rows groups"]:
    """The baseline over its typical size; 1 where none was forecast."""
    return np.nan_to_num(np.maximum(records["baseline"], 0) / typical, nan=1.0)


def allowance(spec: TrackSpec, records: np.ndarray, typical: np.ndarray) -> Float[np.ndarray, "rows 2 groups"]:
    """What the periods earn under the spec. Those who opted out earn nothing for the others."""
    earned = np.zeros((len(records), 2, len(typical)))
    earned[:, 0] = spec.max_dear_time * records["willing"]
    if spec.max_bill_rise:
        usual = records["prices"][:, spec.default_index, None] * billed_load(records, typical)
        earned[:, 1] = spec.max_bill_rise * np.nan_to_num(usual) * records["willing"]
    return np.floor(earned / GRAIN) * GRAIN


def spend(spec: TrackSpec, records: np.ndarray, typical: np.ndarray) -> None:
    """Enter what the records' shares use."""
    spent, shares = accounts(records["tally"])[:, 1], records["shares"]
    spent[:, 0] = shares[:, :, spec.default_index + 1 :].sum(axis=2)
    if spec.max_bill_rise is not None:
        extra = np.nan_to_num(records["prices"] - records["prices"][:, spec.default_index, None])
        spent[:, 1] = (shares * extra[:, None]).sum(axis=2) * billed_load(records, typical)
    spent[:] = np.ceil(spent / GRAIN) * GRAIN


def book(spec: TrackSpec, records: np.ndarray, typical: np.ndarray, willing: np.ndarray) -> None:
    """Bring the records into the budget, under today's limits, prices and opt-outs."""
    records["willing"], records["prices"], records["tally"][:, COUNTED] = willing, spec.prices or np.nan, 1
    accounts(records["tally"])[:, 0] = allowance(spec, records, typical)
    spend(spec, records, typical)


def balance(tally: np.ndarray) -> Float[np.ndarray, "*rows 2 groups"]:
    both = accounts(tally)
    return both[..., 0, :, :] - both[..., 1, :, :]
