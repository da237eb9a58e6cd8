import pickle
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from trimtab.errors import InputError
from trimtab.io.store import archive

ARRAYS = {
    "strided": np.arange(6.0).reshape(2, 3).T,
    "scalar": np.float32(2),
    "none": np.zeros((0, 3), np.int64),
    "mask": np.array([True, False]),
}
STORED = archive.to_bytes("model", 2, {"units": ["ü"], "count": np.int64(3)}, ARRAYS)


def test_it_reads_back_exactly(tmp_path):
    archive.save(tmp_path / "model", "model", 2, {"units": ["ü"], "count": 3}, ARRAYS)
    assert (tmp_path / "model").read_bytes() == STORED
    version, meta, arrays = archive.load(tmp_path / "model", "model", 3)
    assert (version, meta, arrays.keys()) == (2, {"units": ["ü"], "count": 3}, ARRAYS.keys())
    for name, array in ARRAYS.items():
        np.testing.assert_array_equal(arrays[name], array, strict=True)


def test_every_cut_and_every_flipped_bit_is_refused():
    for at in range(len(STORED)):
        flipped = [STORED[:at] + bytes([STORED[at] ^ 1 << bit]) + STORED[at + 1 :] for bit in range(8)]
        for data in [STORED[:at], *flipped]:
            with pytest.raises(InputError, match=r"damaged|not a Trimtab"):
                archive.from_bytes(data, "model", 2)


def test_newer_and_foreign_files(tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    with pytest.raises(InputError, match=r"version 2.*up to 1\. Upgrade"):
        archive.from_bytes(STORED, "model", 1)
    with pytest.raises(InputError, match="a Trimtab model, not a checkpoint"):
        archive.from_bytes(STORED, "checkpoint", 2)
    for data in (pickle.dumps(Trap()), safetensors.numpy.save({"weights": np.ones(2)}), b"SQLite format 3" + STORED):
        with pytest.raises(InputError, match="not a Trimtab model"):
            archive.from_bytes(data, "model", 2)
    assert not (tmp_path / "ran").exists()
    with pytest.raises(InputError, match="cannot be opened"):
        archive.load(tmp_path / "absent", "model", 2)
