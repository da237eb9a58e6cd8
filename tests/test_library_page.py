"""docs/library.md names every public call, with arguments that exist."""

import inspect
import re
from functools import reduce
from pathlib import Path

from trimtab import track, tune

ROOTS = {"tune": tune, "track": track, "model": tune.Model, "tracker": track.Tracker, "plan": tune.Plan}


def test_the_calls_are_the_public_ones():
    calls = re.findall(r"`(\w+)\.([\w.]+)\(([^)]*)\)`", (Path(__file__).parents[1] / "docs/library.md").read_text())
    for root, name, arguments in calls:
        parameters = inspect.signature(reduce(getattr, name.split("."), ROOTS[root])).parameters
        assert set(re.findall(r"\w+", arguments)) <= set(parameters), name
    for root in ("tune", "track"):
        public = {name for name in ROOTS[root].__all__ if name.islower()}
        assert public <= {name for each, name, _ in calls if each == root}


def test_the_example(run_page):
    assert "Roll out" in run_page("docs/library.md")
