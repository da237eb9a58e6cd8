import pytest

from tests.paper import fleets
from trimtab import tune
from trimtab.fleet.gather import gather
from trimtab.fleet.spec import load_spec
from trimtab.planner.paper.sample import held_out_rows
from trimtab.planner.paper.study import Study


@pytest.fixture(scope="session")
def log():
    return fleets.log()


@pytest.fixture(scope="session")
def model(log):
    return tune.fit(log, fleets.SPEC, "paper")


@pytest.fixture(scope="session")
def plan(model, log):
    return model.recommend(log)


@pytest.fixture(scope="session")
def study(log):
    spec = load_spec(fleets.SPEC)
    gathered = gather(log, spec)
    rows = gathered.rows()
    return Study(gathered, spec, rows, held_out_rows(rows, gathered.units, 10_000, 0), (0, 0))
