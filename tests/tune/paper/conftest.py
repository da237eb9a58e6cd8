import pytest

from tests.tune.paper import fleets
from trimtab import tune
from trimtab.tune.data.gather import gather
from trimtab.tune.models.ensemble.sample import held_out_rows
from trimtab.tune.models.ensemble.study import Study
from trimtab.tune.spec.schema import load_spec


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
