import json
import pickle
import re
import tomllib
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trimtab.errors import InputError
from trimtab.tune.spec.expression import Expression
from trimtab.tune.spec.knobs import Knob
from trimtab.tune.spec.schema import CounterTable, Guardrail, RowFilter, SettingsFiles, Spec, load_spec
from trimtab.tune.spec.side_files import NeighbourTable, StaticTable

BASE = {"unit": "cell", "time": "time", "reward": {"column": "speed"}, "knobs": {"tilt": {"min": 0, "max": 9}}}


@pytest.mark.parametrize(
    ("knob", "said"),
    [
        ({}, "exactly one"),
        ({"min": 0}, "both min and max"),
        ({"min": 5, "max": 1}, "above max"),
        ({"min": 0, "max": 1, "step": 2}, "wider than the range"),
        ({"min": 0, "max": 1, "step": 0}, "greater than 0"),
        ({"min": 0, "max": 1, "step": 1e-9}, "continuous"),
        ({"min": 0, "max": 1, "values": [0]}, "exactly one"),
        ({"values": [1, 1]}, "twice"),
        ({"values": []}, "at least 1"),
        ({"values": list(range(1001))}, "at most 1000"),
        ({"values": [0, 40], "max_change": 1}, "never move"),
        ({"choices": ["a", " A"]}, "differ"),
        ({"choices": ["a", "b"], "max_change": 1}, "no order"),
        ({"min": 0, "max": 1, "max_chnage": 1}, "max_change"),
        ({"min": 0, "max": 1, "attribute": "a><b"}, "attribute"),
        ({"min": 0, "max": 1, "object": "just a name"}, "Class=id"),
    ],
)
def test_a_contradictory_knob_is_refused(knob, said):
    with pytest.raises(InputError, match=f"knobs.tilt.*{said}"):
        load_spec(BASE | {"knobs": {"tilt": knob}})


@pytest.mark.parametrize(
    ("more", "said"),
    [
        ({"counters": ["tilt"]}, "both a knob and a counter"),
        ({"static": ["a"], "counters": ["a"]}, "one role"),
        ({"static": ["speed"]}, "reward and a static"),
        ({"time": "cell"}, "both the unit and the time"),
        ({"reward": {"column": "tilt"}}, "both a knob"),
        ({"reward": {"column": ""}}, "name what to improve"),
        ({"reward": {"column": "a", "expression": "b"}}, "not both"),
        ({"reward": {"column": "a", "weight": "a"}}, "own weight"),
        ({"knobs": {}}, "at least 1"),
        ({"knobs": {"gain": {"values": [1]}}}, "column of the output"),
        ({"guardrails": {"speed": {"goal": "min"}}}, "opposes"),
        ({"guardrails": {"drops": {"tolerance": 0.1}}}, "goal"),
        ({"rows": {"busy_hours": 3}}, "busy_by"),
        ({"rows": {"keep": "speed == 'high'"}}, "text and as a number"),
        ({"frozen_where": "tilt > 3"}, "changes over time"),
        ({"settings": {}}, "snapshots"),
        ({"propensity": "p", "schedule": "s.csv"}, "keep one"),
    ],
)
def test_a_contradictory_spec_is_refused(more, said):
    with pytest.raises(InputError, match=said):
        load_spec(BASE | more)


values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-9, 9)
    | st.floats()
    | st.sampled_from(["", "a", "tilt", "max", "a>1", "{"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["min", "max", "step", "values", "choices", "column", "goal", "a", "keep"]), inner
        )
    ),
)


@given(st.dictionaries(st.sampled_from(sorted(Spec.model_fields)), values, max_size=2), values)
def test_any_spec_is_refused_with_a_message_or_survives_a_model_file(more, knob):
    for keys in (BASE | more, BASE | {"knobs": {"other": knob}}):
        try:
            spec = load_spec(keys)
        except InputError as error:
            assert str(error)
        else:
            assert Spec.from_meta(json.loads(json.dumps(spec.to_meta()))).model_dump() == spec.model_dump()


@given(st.integers(-500, 500), st.integers(1, 50), st.integers(1, 40), st.sampled_from([1, 10, 1000]))
def test_steps_give_the_decimals_that_people_write(low, step, count, scale):
    knob = {"min": low / scale, "max": (low + count * step) / scale, "step": step / scale}
    space = load_spec(BASE | {"knobs": {"tilt": knob}}).space
    written = [(low + index * step) / scale for index in range(count + 1)]
    assert space.levels[0].tolist() == written
    stored = pl.DataFrame({"tilt": pl.Series(written, dtype=pl.Float32)})
    assert space.to_frame(space.from_frame(stored))["tilt"].to_list() == written


def test_side_files_travel_with_the_spec(tmp_path):
    (tmp_path / "n.csv").write_text("unit,neighbour\n007,B\nB,B\n")
    (tmp_path / "p.csv").write_text("tilt,mode\n1,NULL\n2,true\n2,TRUE\n")
    (tmp_path / "s.csv").write_text("cell,height,band\n007,30.5,low\n")
    (tmp_path / "spec.toml").write_text(
        'unit = "cell"\ntime = "t"\nneighbours = "n.csv"\nprofiles = "p.csv"\nstatic_table = "s.csv"\n'
        'static = ["height", "band"]\n[reward]\ncolumn = "r"\n[knobs.tilt]\nvalues = [2, 1]\n'
        '[knobs.mode]\nchoices = ["null", true]\n'
    )
    spec = load_spec(tmp_path / "spec.toml")
    for copy in (Spec.from_meta(json.loads(json.dumps(spec.to_meta()))), pickle.loads(pickle.dumps(spec))):
        assert copy.neighbour_table.rows() == [("007", "B", 1.0)]
        assert copy.fact_table.rows() == [("007", 30.5, "low")]
        assert copy.space.to_frame(copy.space.profiles).rows() == [(1, "null"), (2, "true")]
    (tmp_path / "p.csv").write_text("tilt,mode\n1,true\n3,true\n")
    with pytest.raises(InputError, match=r"p\.csv: profile 2 has 3\.0 for 'tilt'"):
        load_spec(tmp_path / "spec.toml")


def test_formulas_compute_and_leave_undefined_values_empty():
    frame = pl.DataFrame({"DRB.Vol": [9.0, 4.0, None], "last slot": [1.0, 1.0, 1.0], "t[2]": [2.0, 0.0, 1.0]})
    formula = Expression("max((DRB.Vol - `last slot`) / t[2], -2 ** 2)")
    assert formula.numbers == frame.columns
    assert frame.select(formula.expr).to_series().to_list() == [4.0, None, None]
    frame = pl.DataFrame({"a": [1.0, 5.0, 2.0, 9.0], "state": ["Locked", "on", None, "on"]})
    condition = Expression("0 < a <= 5 and not state in ['locked', 'off']", condition=True)
    assert np.array_equal(frame.select(condition.expr).to_series(), [False, True, True, False])


@pytest.mark.parametrize(
    "text", ["open('x')", "a.b()", "a if b else c", "[a]", "a +", "a > 1", "'a'", "(" * 300, "a\0"]
)
def test_a_formula_is_arithmetic_only(text):
    with pytest.raises(InputError, match="formula"):
        load_spec(BASE | {"reward": {"expression": text}})


def test_the_reference_has_every_key_and_its_examples_are_valid():
    page = (Path(__file__).parents[3] / "docs/tune-spec.md").read_text()
    for example in re.findall(r"```toml\n(.*?)```", page, re.DOTALL):
        Spec.model_validate(BASE | {"reward": {"column": "r", "weight": "w"}} | tomllib.loads(example))
    for table in (Spec, Knob, Guardrail, SettingsFiles, CounterTable, NeighbourTable, StaticTable, RowFilter):
        assert [key for key in table.model_fields if not re.search(rf"[`\[]{key}[`\]. ]|\n{key} =", page)] == []
