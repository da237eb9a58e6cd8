"""A timeline to and from its file, with the migration of format 1."""

import zlib
from sqlite3 import Connection

import numpy as np

from trimtab.errors import InputError
from trimtab.track.ledger import budgets
from trimtab.track.ledger.periods import AIMED, PAGE, record_type
from trimtab.track.ledger.statefile import VERSION, StateFile
from trimtab.track.models.setup import TrackerSetup, checkpoint_from_bytes, checkpoint_to_bytes
from trimtab.track.models.state import flatten
from trimtab.track.models.timeline import Timeline
from trimtab.track.observing import refit


def load(file: StateFile, database: Connection, checkpoints: bool = True) -> Timeline:
    stored = file.read(database, checkpoints)
    if file.version == 1:
        return _from_version_1(TrackerSetup.from_bytes(stored.model, file.name), stored.pages, file.name)
    setup = TrackerSetup.from_bytes(zlib.decompress(stored.model), file.name)
    timeline = Timeline(setup, setup.ledger([zlib.decompress(page) for page in stored.pages]), stored.roster)
    timeline.checkpoints = {
        row: flatten(checkpoint_from_bytes(data, file.name)) for row, data in stored.checkpoints.items()
    }
    return timeline


def _from_version_1(setup: TrackerSetup, pages: list[bytes], name: str) -> Timeline:
    """The ledger carries over whole. The fit and the checkpoints are worked out from it again."""
    spec = setup.spec
    old = np.frombuffer(b"".join(pages), record_type(len(setup.sizes), len(spec.tariffs), len(spec.covariates), 1))
    rows = setup.ledger([]).get(0, len(old))
    for field in set(old.dtype.names or ()) - {"dear"}:
        rows[field] = old[field]
    try:
        setup, _ = refit(setup, rows, name)
    except InputError:  # a history that would be refused today must still open, so that it can be corrected
        rows["load"] = rows["reading"]
        setup = setup.fit(rows[: setup.history_rows])
    counted = rows[~np.isnan(old["dear"])]
    budgets.book(spec, counted, setup.model.size, setup.willing)
    rows[~np.isnan(old["dear"])] = counted
    decided = np.flatnonzero(~np.isnan(rows["expected"][:, 0]))
    rows["kind"][decided] = rows["tally"][decided, AIMED] = ~np.isnan(rows["target"][decided])
    rows["planned"][decided] = setup.model.weight @ rows["decided"][decided] @ setup.structure.side
    rows["announced"][decided] = decided  # the notice that customers had was not recorded
    return Timeline(setup, setup.ledger([rows.tobytes()]))


def store(timeline: Timeline, file: StateFile, database: Connection, whole: bool = False) -> None:
    """Write what changed since the last call or, if `whole`, everything, and then leave that record alone."""
    ledger, states, everything = timeline.ledger, timeline.checkpoints, whole or file.version < VERSION
    pages = range(-(-ledger.length // PAGE)) if everything else sorted(ledger.changed)
    file.write(
        database,
        zlib.compress(timeline.setup.to_bytes(), 1) if everything or "setup" in timeline.rewritten else None,
        timeline.roster if everything or "roster" in timeline.rewritten else None,
        {page: zlib.compress(ledger.rows[page * PAGE : (page + 1) * PAGE].tobytes(), 1) for page in pages},
        set(states),
        set(states) if everything else timeline.unsaved,
        lambda row: checkpoint_to_bytes(timeline.unflattened(states[row])),
    )
    if not whole:
        ledger.changed, timeline.unsaved, timeline.rewritten = set(), set(), set()
