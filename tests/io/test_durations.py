import pytest

from trimtab.io.durations import seconds


def test_durations():
    assert [seconds(each) for each in ("30min", "1h30m", " 1.5 H", "1d 1s", "2w")] == [1800, 5400, 5400, 86401, 1209600]


@pytest.mark.parametrize("text", ["", "30", "1mo", "-1h", "h", "1h30"])
def test_what_is_no_duration(text):
    with pytest.raises(ValueError, match="is not a duration"):
        seconds(text)
