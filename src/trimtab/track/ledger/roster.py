"""Each customer's own accounts, so that limits hold for everyone however the list of customers changes."""

import hashlib
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
from jaxtyping import Bool, Float, Int, UInt

from trimtab.io.store import archive

DEAR_TIME, BILL, DEAR_TURNS, CHEAP_TURNS = range(4)  # a customer's totals: two balances, and two counts of periods


def identify(customers: Sequence[str]) -> UInt[np.ndarray, " customers"]:
    """A hash of each name. The names themselves are not stored."""
    digests = b"".join(hashlib.blake2b(name.encode(), digest_size=8).digest() for name in customers)
    return np.frombuffer(digests, "<u8")


def uniform(ids: UInt[np.ndarray, " customers"], *keys: int | np.ndarray) -> Float[np.ndarray, " customers"]:
    """A number in [0, 1) for each id, drawn afresh for other keys: rounds of the SplitMix64 finaliser."""
    for key in keys:
        ids = ids + np.atleast_1d(key + 1).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            ids = (ids ^ (ids >> np.uint64(shift))) * np.uint64(factor)
    return (ids >> np.uint64(11)) / 2.0**53


def held_out(ids: np.ndarray, seed: int, day: int | np.ndarray, share: float | np.ndarray) -> Bool[np.ndarray, " ids"]:
    """Who is in the control on a local day."""
    return uniform(ids, 0, seed, day) < share


@dataclass
class Roster:
    """Everyone who was ever assigned a tariff, in order of id. Recent periods are kept whole, so they can be redone."""

    ids: UInt[np.ndarray, " customers"]
    group: UInt[np.ndarray, " customers"]
    listed: Bool[np.ndarray, " customers"]  # in the latest assignment
    joined: Int[np.ndarray, " customers"]  # the row from which an allowance is earned
    totals: Float[np.ndarray, "4 customers"]  # over the rows before `settled`
    settled: Int[np.ndarray, ""]
    rows: Int[np.ndarray, " open"]  # later rows that were assigned, in order
    asked: Float[np.ndarray, "open groups tariffs"]
    tariffs: UInt[np.ndarray, "open customers"]

    @classmethod
    def empty(cls, first_row: int, groups: int, tariffs: int) -> Roster:
        return cls(
            np.zeros(0, np.uint64),
            np.zeros(0, np.uint8),
            np.zeros(0, bool),
            np.zeros(0, np.int64),
            np.zeros((4, 0)),
            np.array(first_row),
            np.zeros(0, np.int64),
            np.zeros((0, groups, tariffs)),
            np.zeros((0, 0), np.uint8),
        )

    def to_bytes(self) -> bytes:
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        return zlib.compress(archive.to_bytes("roster", 1, None, arrays), 1)

    @classmethod
    def from_bytes(cls, data: bytes) -> Roster:
        arrays = archive.from_bytes(zlib.decompress(data), "roster", 1)[2]
        return cls(**{name: array.copy() for name, array in arrays.items()})
