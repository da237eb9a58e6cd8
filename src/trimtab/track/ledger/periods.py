"""Every period since the history began: what was decided, what was sent and what was read.

Row r is period r of the grid, so the order in which facts arrive leaves no trace. Unknown values are NaN.
"""

import numpy as np

PAGE = 256  # rows that are stored together
# Dear time is counted in whole parts of a period, so that its running total is exact however it was reached.
PARTS = 2**30


def record_type(groups: int, tariffs: int, covariates: int) -> np.dtype:
    table, each = (groups, tariffs), (groups,)
    fields = {"covariates": (covariates,), "shares": table, "load": each}  # shares: as sent, else as decided
    fields |= {"decided": table, "target": (), "baseline": each, "expected": each, "std": each, "margin": each}
    fields |= {"dear": ()}  # in PARTS; NaN for a period outside the budget
    return np.dtype([(name, "<f8", shape) for name, shape in fields.items()])


class Ledger:
    def __init__(self, blank: np.ndarray, rows: np.ndarray | None = None) -> None:
        self._blank = blank
        self._raw = np.dtype((np.void, blank.itemsize))  # NumPy copies records as raw bytes many times as fast
        self._hold(blank[:0].copy() if rows is None else rows)
        self.length = len(self._store)
        self.changed: set[int] = set()  # pages
        self.periods, self.dear, self.aimed = self.count(self._store)
        read = np.flatnonzero(~np.isnan(self._store["load"]).all(axis=1))
        self.read_until = int(read[-1]) + 1 if len(read) else 0

    def _hold(self, rows: np.ndarray) -> None:
        self._store, self._bytes = rows, rows.view(self._raw)

    @staticmethod
    def blank(groups: int, tariffs: int, covariates: int, default: int) -> np.ndarray:
        """One period of which nothing is known. It counts as on the default tariff."""
        row = np.full(1, np.nan, record_type(groups, tariffs, covariates))
        row["shares"] = np.eye(tariffs)[default]
        return row

    @property
    def rows(self) -> np.ndarray:
        return self._store[: self.length]

    @property
    def dear_time(self) -> float:
        return self.dear / PARTS / max(self.periods, 1)

    def get(self, begin: int, end: int) -> np.ndarray:
        """A copy of these rows, blank where they lie beyond the ledger."""
        if end > len(self._store):
            grown = np.repeat(self._blank, end + 16 * PAGE + end // 8)
            grown.view(self._raw)[: self.length] = self._bytes[: self.length]
            self._hold(grown)
        return self._bytes[begin:end].copy().view(self._blank.dtype)

    def put(self, begin: int, rows: np.ndarray) -> None:
        """Replace rows that came from `get`."""
        end = begin + len(rows)
        before, after = self.count(self._store[begin:end]), self.count(rows)
        self.periods += after[0] - before[0]
        self.dear += after[1] - before[1]
        self.aimed += after[2] - before[2]
        self._bytes[begin:end] = rows.view(self._raw)
        self.changed.update(range(min(begin, self.length) // PAGE, (end - 1) // PAGE + 1))
        self.length = max(self.length, end)

    @staticmethod
    def count(rows: np.ndarray) -> tuple[int, int, int]:
        """Periods in the budget, their dear time, and periods with a target."""
        dear, target = rows["dear"], rows["target"]
        if len(rows) == 1:
            spent, aim = dear.item(), target.item()
            return (1, int(spent), int(aim == aim)) if spent == spent else (0, 0, 0)
        counted = dear[dear == dear]
        return len(counted), int(counted.sum()), int(np.count_nonzero(target == target))
