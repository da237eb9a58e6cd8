"""Whatever a spec says, it is refused with a message or obeyed."""

import contextlib
import copy
import datetime

import numpy as np
import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from trimtab import tune
from trimtab.errors import InputError
from trimtab.track import Tracker
from trimtab.track.spec import schema as tariff_spec
from trimtab.tune.spec import schema as fleet_spec

TUNE = {
    "unit": "cell",
    "time": "time",
    "timezone": "UTC",
    "counters": ["users"],
    "reward": {"column": "rate", "goal": "max", "weight": "users"},
    "knobs": {
        "tilt": {"min": 0, "max": 12, "step": 1, "max_change": 2},
        "timer": {"values": [0, 40, 64]},
        "mode": {"choices": ["a", "b"]},
    },
    "guardrails": {"drops": {"goal": "min", "tolerance": 0.02}},
    "method": {"members": 5},
}
TRACK = {
    "time": "time",
    "clock": "Europe/London",
    "load": "kwh",
    "tariff": "tariff",
    "tariffs": ["Low", "Normal", "High"],
    "default": "Normal",
    "max_dear_time": 0.1,
    "prices": [1, 2, 3],
    "max_share": {"High": 0.5},
    "barred": {"High": ["22:00-07:00"]},
    "min_duration": "2h",
    "method": {"horizon": "30d"},
}
START = datetime.datetime(2024, 1, 1)

words = st.sampled_from(["", " ", "a", "High", "tilt", "time", "min", "0h", "9" * 400 + "d", "../x", "\0", "a +", "(a"])
plain = st.booleans() | st.sampled_from([0, -1, 2**63 - 1]) | st.floats() | words | st.dates()
toml = plain | st.lists(plain, max_size=3) | st.dictionaries(words, plain, max_size=2)


def places(table, path=()):
    for key, value in table.items():
        yield (*path, key)
        if isinstance(value, dict):
            yield from places(value, (*path, key))


@settings(max_examples=400)
@given(st.sampled_from([(fleet_spec, fleet_spec.Spec, TUNE), (tariff_spec, tariff_spec.TrackSpec, TRACK)]), st.data())
def test_any_value_of_any_key_gives_a_spec_or_a_message(job, data):
    module, kind, good = job
    spec = table = copy.deepcopy(good)
    *path, key = data.draw(st.sampled_from([*places(good), *((key,) for key in kind.model_fields)]))
    for step in path:
        table = table[step]
    table[key] = data.draw(toml)
    with contextlib.suppress(InputError):
        assert isinstance(module.load_spec(spec), kind)


@settings(max_examples=12)
@given(st.integers(-20, 20), st.sampled_from([0.1, 0.5, 1, 3]), st.floats(0.3, 6), st.integers(0, 1000))
def test_every_value_of_a_plan_is_legal(low, step, reach, seed):
    rng, units, days = np.random.default_rng(seed), 40, 8
    size, timers = units * days, np.sort(rng.choice(500, 4, replace=False))
    level, timer, mode, power = (rng.integers(9, size=size), *rng.integers(4, size=(2, size)), rng.uniform(-1, 1, size))
    log = pl.DataFrame(
        {
            "cell": np.arange(units).repeat(days),
            "time": [START + datetime.timedelta(day) for day in range(days)] * units,
            "tilt": (low + step * level).round(9),
            "timer": timers[timer],
            "mode": np.take(list("abcd"), mode),
            "power": power,
            "rate": np.exp(0.1 * (level - timer + (mode == 2) + power) + 0.01 * rng.normal(size=size)),
        }
    )
    knobs = {
        "tilt": {"min": low, "max": low + 8 * step, "step": step, "max_change": max(reach, 1) * step},
        "timer": {"values": timers.tolist()},
        "mode": {"choices": list("abcd")},
        "power": {"min": -1, "max": 1, "max_change": reach / 10},
    }
    spec = {"unit": "cell", "time": "time", "reward": {"column": "rate", "goal": "max"}, "knobs": knobs}
    plan = tune.fit(log, spec | {"method": {"without": ["network"]}}).recommend(log).table
    plan, last = plan.sort(pl.col("cell").cast(int)), log.group_by("cell", maintain_order=True).last()
    steps = (plan["tilt"].to_numpy() - low) / step
    assert (plan["status"] == "changed").any()
    assert np.allclose(steps, steps.round().clip(0, 8), rtol=0, atol=1e-7)
    assert set(plan["timer"]) <= set(timers)
    assert set(plan["mode"]) <= set("abcd")
    assert plan["power"].is_between(-1, 1).all()
    for name in ("tilt", "power"):
        assert (plan[name] - last[name]).abs().max() <= knobs[name]["max_change"] + 1e-9


@settings(max_examples=4)
@given(st.floats(0, 0.4), st.floats(0.05, 1), st.integers(0, 20), st.integers(0, 1000))
def test_shares_keep_every_limit(budget, largest, barred_from, seed):
    rng = np.random.default_rng(seed)
    times = [START + datetime.timedelta(hours=hour) for hour in range(18 * 24)]
    tariff = rng.integers(3, size=14 * 24)
    load = 1 - 0.2 * (tariff - 1) + 0.02 * rng.normal(size=len(tariff))
    history = pl.DataFrame({"time": times[: len(load)], "tariff": np.take(TRACK["tariffs"], tariff), "kwh": load})
    barred = {"High": [f"{barred_from}:00-{barred_from + 3}:00"]}
    tracker = Tracker.from_history(
        history, TRACK | {"max_dear_time": budget, "max_share": {"High": largest}, "barred": barred}
    )
    dear = []
    for day in range(14, 18):
        periods = pl.DataFrame({"time": times[24 * day : 24 * day + 24], "target": rng.uniform(-1, 2, 24)})
        shares = tracker.decide(periods).select(TRACK["tariffs"]).to_numpy()
        tracker.observe(periods.select("time", kwh=1 + shares @ [0.2, 0, -0.2]))
        dear += list(shares[:, 2])
        assert shares.min() >= 0
        assert np.allclose(shares.sum(axis=1), 1)
        assert np.array_equal(shares[::2], shares[1::2])
        assert not shares[barred_from : barred_from + 3, 2].any()
        assert max(dear) <= largest + 1e-9
        assert np.mean(dear) <= budget + 1e-9
