"""Whose turn it is: customers stand in a ring, and each block's dear tariffs go to the next in line."""

import hashlib
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int


def ring_order(customers: Sequence[str], seed: int) -> Int[np.ndarray, " customers"]:
    """Positions in `customers`, in a random order that depends only on their names and the seed."""
    salt = f"{seed}:"
    draws = b"".join(hashlib.blake2b((salt + name).encode(), digest_size=8).digest() for name in customers)
    return np.argsort(np.frombuffer(draws, ">u8"))


def head_counts(
    shares: Float[np.ndarray, "blocks tariffs"], default: int, everyone: int, willing: int
) -> Int[np.ndarray, "blocks tariffs"]:
    """How many customers move to each tariff, none to the default. Rounding down keeps every limit on shares."""
    wanted = shares * everyone
    wanted[:, default] = 0
    moved = wanted.sum(axis=1, keepdims=True)
    return np.floor(wanted * np.minimum(1, willing / np.maximum(moved, 1e-9)) + 1e-6).astype(np.int64)


def turns_before(counts: Int[np.ndarray, " blocks"], lengths: Int[np.ndarray, " blocks"]) -> Int[np.ndarray, " blocks"]:
    """Turns taken before each block. Blocks of each length have their own line, so that turns are of equal worth."""
    before = np.zeros_like(counts)
    for length in np.unique(lengths):
        alike = lengths == length
        before[alike] = np.cumsum(counts[alike]) - counts[alike]
    return before


def deal(
    counts: Int[np.ndarray, " tariffs"], default: int, size: int, dear_turn: int, cheap_turn: int, draw: int
) -> Int[np.ndarray, " size"]:
    """The tariff at each place of the ring for one block. `draw` varies who gets which of several dear tariffs."""
    tariffs = np.full(size, default, np.uint8)
    for side, turn in ((np.arange(default + 1, len(counts)), dear_turn), (np.arange(default), cheap_turn)):
        if total := counts[side].sum():
            free = np.flatnonzero(tariffs == default)
            places = np.roll(free, -np.searchsorted(free, turn % size))[:total]
            tariffs[places] = np.roll(np.repeat(side, counts[side]), draw % total)
    return tariffs
