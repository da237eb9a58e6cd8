import datetime
import json

import jsonschema
import polars as pl
import pytest
import yaml

from trimtab.errors import InputError
from trimtab.io.tables.write import write_csv
from trimtab.track.customers.export import export_events

NOW = 14 * 24
POUNDS = {"Low": 0.0399, "Normal": 0.1176, "High": 0.672}


@pytest.fixture
def events(cli, state, hours, tmp_path):
    """Through the command line, for the day of 25 hours with a gap at noon."""
    times = hours(NOW + 48, 12) + hours(NOW + 62, 11)
    high = [0.3] * 12 + [0.0] * 11
    shares = pl.DataFrame({"time": times, "Low": 0.1, "High": high}).with_columns(Normal=0.9 - pl.col("High"))
    write_csv(shares, tmp_path / "shares.csv")
    names = ["-1", "007", *(f"c{n}" for n in range(3998))]
    pl.DataFrame({"Customer": names, "Opt out": ["", "Yes"] * 2000}).write_csv(tmp_path / "people.csv", separator=";")
    where = ["--state", state, "--out"]
    done = cli(
        "track", "assign", tmp_path / "shares.csv", "--customers", tmp_path / "people.csv", *where, tmp_path / "a.csv"
    )
    assert "4,000 customers, 2,000 opted out, 23 periods" in done.out, done.err
    options = ["--program", "p-1", "--currency", "GBP", "--scale", 0.01]
    done = cli("track", "export", tmp_path / "a.csv", *where, tmp_path / "events.json", *options)
    assert "in GBP per kWh: Low 0.0399, Normal 0.1176, High 0.672" in done.out, done.err
    return json.loads((tmp_path / "events.json").read_text())


def test_every_customer_gets_the_prices_that_were_assigned(events, tmp_path):
    sent = {}
    for event in events:
        prices = {}
        for interval in event["intervals"]:
            start = datetime.datetime.fromisoformat(interval["intervalPeriod"]["start"])
            for hour in range(int(interval["intervalPeriod"]["duration"][2:-1]) // 60):
                (prices[start + datetime.timedelta(hours=hour)],) = interval["payloads"][0]["values"]
        assert 0 < len(event["targets"]) <= 1000
        assert not sent.keys() & event["targets"]
        sent |= dict.fromkeys(event["targets"], prices)
    table = pl.read_csv(tmp_path / "a.csv", infer_schema=False)
    times = [datetime.datetime.fromisoformat(title) for title in table.columns[1:]]
    assert table["customer"][1] == "007"
    assert sent == {
        name.lstrip("'"): dict(zip(times, map(POUNDS.get, row), strict=True)) for name, *row in table.rows()
    }


def test_events_fit_the_published_schemas(events, data):
    folder = data / "formats" / "openadr3"
    api = yaml.safe_load((folder / "openadr3.yaml").read_text("utf-8"))
    payloads = yaml.safe_load((folder / "event-interval-payloads.schema.yaml").read_text("utf-8"))
    request = jsonschema.Draft4Validator({"$ref": "#/components/schemas/eventRequest", "components": api["components"]})
    price = jsonschema.Draft7Validator(payloads["definitions"]["PRICE"])
    assert not request.is_valid(events[0] | {"programID": "a b"})
    assert not price.is_valid(["dear"])
    for event in events:
        request.validate(event)
        assert event.keys() <= api["components"]["schemas"]["eventRequest"]["properties"].keys()
        for interval in event["intervals"]:
            price.validate(interval["payloads"][0]["values"])


def test_bad_input(tracker):
    table = pl.DataFrame({"customer": ["a", "b"], "2024-10-25T00:00Z": ["Low", "High"]})
    cases = [
        (table, {"program": "my program"}, "program id"),
        (table, {"currency": "pence"}, "ISO 4217"),
        (table, {"currency": "GBX"}, "ISO 4217"),
        (table, {"scale": None}, "looks like pence"),
        (table.with_columns(pl.nth(0) + ".1"), {}, "servers reject"),
        (table, {"scale": 0}, "above zero"),
        (table.select("customer"), {}, "headed by a time"),
        (table.with_columns(pl.nth(1).replace("High", None)), {}, "'b' has no tariff"),
        (table.with_columns(pl.nth(0).str.pad_end(129, "x")), {}, "128 characters"),
        (table.rename({"2024-10-25T00:00Z": "2024-10-25T00:10Z"}), {}, "60 minutes apart"),
    ]
    for source, options, message in cases:
        with pytest.raises(InputError, match=message):
            export_events(source, tracker, **{"program": "p", "scale": 0.01} | options)


def test_a_later_export_outranks_an_earlier_one_and_a_repeat_is_the_same(tracker):
    table = pl.DataFrame({"customer": ["a"], "2024-10-25T00:00Z": ["High"]})
    first, same, later = (
        export_events(each, tracker, "p", scale=0.01).events[0]
        for each in (table, table, table.with_columns(pl.nth(1).replace("High", "Low")))
    )
    assert first == same
    assert later["priority"] < first["priority"]
    assert later["eventName"] != first["eventName"]
