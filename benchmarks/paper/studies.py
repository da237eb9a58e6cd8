"""Simulated logs, ready for the paper's parts."""

from trimtab.tune.data.gather import gather
from trimtab.tune.models.ensemble.sample import bounded_rows, held_out_rows
from trimtab.tune.models.ensemble.study import Study
from trimtab.tune.spec.schema import load_spec

PAPER_CELLS = 2945


def paper_spec(world, **method):
    """The paper has no guardrail, and any value in a knob's range may follow any other."""
    spec = {key: value for key, value in world.spec.items() if key != "guardrails"}
    knobs = {name: {k: v for k, v in knob.items() if k != "max_change"} for name, knob in spec["knobs"].items()}
    return load_spec(spec | {"knobs": knobs, "method": method})


def study_of(world, **method):
    spec = paper_spec(world, **method)
    log = gather(world.log, spec)
    rows, _ = bounded_rows(log, spec.method.max_rows, 0)
    return Study(log, spec, rows, held_out_rows(rows, log.units, spec.method.held_out, 0), (0, 0))
