"""Every period since the history began: what was decided, what was sent and what was read.

Row r is period r of the grid, so the order in which facts arrive leaves no trace. Unknown values are NaN.
"""

import numpy as np

PAGE = 256  # rows that are stored together
# Tallies are whole multiples of this, so that their running totals are exact however they were reached.
GRAIN = 2.0**-24
GAPS = 6  # numbers for each group: four that say how a goal stood to the forecast, and two for a price
COUNTED, AIMED, CHANCE, ACCOUNTS = 0, 1, 2, 3  # places in a tally; the accounts take the rest


def record_type(groups: int, tariffs: int, covariates: int, version: int = 2) -> np.dtype:
    table, each = (groups, tariffs), (groups,)
    fields: dict[str, tuple[int, ...]] = {
        "covariates": (covariates,),
        "shares": table,  # as sent, else as decided
        "reading": each,  # as given
        "decided": table,
        "target": (),  # or the cap
        "baseline": each,
        "expected": each,
        "std": each,
        "margin": each,
    }
    later = {
        "load": each,  # the reading, if it can be real
        "control": each,  # the mean load of those who were held out, or of everyone where meters came but none was
        "gaps": (groups, GAPS),  # between the goal and the forecast, as the load model takes them
        "kind": (),  # of goal: 0 for none, else 1 + its place in GOALS
        "announced": (),  # the first row in which customers can have known the shares
        "prices": (tariffs,),
        "willing": each,  # the share of customers who have not opted out
        "worth": each,  # the linear loss that a customer on a dear tariff would have spared
        "planned": (),  # the share of customers to move, before the lot: positive if cheap, negative if dear
        "lot": (),  # the first of the rows that one lot was drawn for
        "chance": (),  # that they were withheld
        "withheld": (),
        "held_out": (),  # the share of customers who serve as the control
        "tally": (ACCOUNTS + 4 * groups,),  # what has running totals; 0 outside the budget
    }
    return np.dtype(
        [(name, "<f8", shape) for name, shape in (fields | (later if version > 1 else {"dear": ()})).items()]
    )


def accounts(tally: np.ndarray) -> np.ndarray:
    """A view of tallies as [..., earned or spent, dear time or bill, group], per customer of the group."""
    return tally[..., ACCOUNTS:].reshape(
        *tally.shape[:-1], 2, 2, -1 if tally.size else (tally.shape[-1] - ACCOUNTS) // 4
    )


class Ledger:
    def __init__(self, blank: np.ndarray, rows: np.ndarray | None = None) -> None:
        self._blank = blank
        self._raw = np.dtype((np.void, blank.itemsize))  # NumPy copies records as raw bytes many times as fast
        self._hold(blank[:0].copy() if rows is None else rows)
        self.length = len(self._store)
        self.changed: set[int] = set()  # pages
        self.totals = self._store["tally"].sum(axis=0)
        read = np.flatnonzero(~np.isnan(self._store["reading"]).all(axis=1))
        self.read_until = int(read[-1]) + 1 if len(read) else 0

    def _hold(self, rows: np.ndarray) -> None:
        self._store, self._bytes = rows, rows.view(self._raw)

    @staticmethod
    def blank(groups: int, tariffs: int, covariates: int, default: int) -> np.ndarray:
        """One period of which nothing is known. It counts as on the default tariff."""
        row = np.full(1, np.nan, record_type(groups, tariffs, covariates))
        row["shares"], row["tally"] = np.eye(tariffs)[default], 0
        return row

    @property
    def rows(self) -> np.ndarray:
        return self._store[: self.length]

    def copy(self) -> Ledger:
        return Ledger(self._blank, self.get(0, self.length))

    def total_before(self, row: int) -> np.ndarray:
        """The sum of the tallies of earlier rows."""
        return self.totals - self._store["tally"][row : self.length].sum(axis=0) if row < self.length else self.totals

    def view(self, begin: int, end: int) -> np.ndarray:
        """These rows, to read only. They are blank where they lie beyond the ledger."""
        if end > len(self._store):
            grown = np.repeat(self._blank, end + 16 * PAGE + end // 8)
            grown.view(self._raw)[: self.length] = self._bytes[: self.length]
            self._hold(grown)
        return self._store[begin:end]

    def get(self, begin: int, end: int) -> np.ndarray:
        """A copy of `view`."""
        self.view(begin, end)
        return np.frombuffer(self._bytes[begin:end].copy(), self._blank.dtype)

    def put(self, begin: int, rows: np.ndarray) -> None:
        """Replace rows that came from `get`."""
        end = begin + len(rows)
        self.totals = self.totals + (rows["tally"] - self._store["tally"][begin:end]).sum(axis=0)
        self._bytes[begin:end] = rows.view(self._raw)
        self.changed.update(range(min(begin, self.length) // PAGE, (end - 1) // PAGE + 1))
        self.length = max(self.length, end)
