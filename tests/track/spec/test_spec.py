import pytest

from tests.track.worlds import SPEC
from trimtab.errors import InputError
from trimtab.track.spec.schema import load_spec


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"default": "Flat"}, "not among the tariffs"),
        ({"tariffs": ["Normal"]}, "at least 2"),
        ({"tariffs": ["normal ", "Normal"]}, "two columns or tariffs"),
        ({"covariates": ["target"]}, "writes itself"),
        ({"max_dear_time": 5}, "max_dear_time"),
        ({"prices": [3, 2, 1]}, "cheapest first"),
        ({"prices": [1, 2]}, "one each"),
        ({"group": "group"}, "go together"),
        ({"max_share": {"Normal": 0.5}}, "default tariff"),
        ({"barred": {"Peak": ["01:00-02:00"]}}, "not a tariff"),
        ({"barred": {"High": ["night"]}}, "range of hours"),
        ({"min_duration": "two hours"}, "not a duration"),
        ({"clock": "Europe/Londn"}, "Europe/London"),
        ({"method": {"optimsm": 1}}, "optimism"),
        ({"method": {"noise_covariance": [[1]]}}, "3 rows"),
        ({"join": [{"file": "a", "time": "t", "columns": {"kwh": "b"}}]}, "cannot supply"),
    ],
)
def test_contradictions_are_refused(changes, message):
    with pytest.raises(InputError, match=message):
        load_spec(SPEC | changes)


def test_the_budget_has_no_default():
    with pytest.raises(InputError, match=r"max_dear_time.*missing"):
        load_spec({key: value for key, value in SPEC.items() if key != "max_dear_time"})
